// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnikey_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/go-api-signature/pkg/pgp"
	"github.com/siderolabs/go-api-signature/pkg/serviceaccount"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.yaml.in/yaml/v3"

	"github.com/omni-kubespan/omni-kubespan/internal/omni/omnikey"
)

func newKey(tb testing.TB, name string, lifetime time.Duration) string {
	tb.Helper()

	key, err := pgp.GenerateKey("test", "", "test@example.com", lifetime)
	require.NoError(tb, err)

	encoded, err := serviceaccount.Encode(name, key)
	require.NoError(tb, err)

	return encoded
}

func encode(text string) string {
	return base64.StdEncoding.EncodeToString([]byte(text))
}

func wrap(key, separator string) string {
	return strings.Join(regexp.MustCompile(`.{1,76}`).FindAllString(key, -1), separator)
}

func omnictlOutput(key string) string {
	return "Your infra provider \"kubevirt\" is ready to use\n\nSet the following environment variables to use the service account:\n" +
		"OMNI_ENDPOINT=https://omni.example.com\nOMNI_SERVICE_ACCOUNT_KEY=" + key + "\n\nNote: Store the service account key securely, it will not be displayed again\n"
}

func savedForms(key string) map[string]string {
	return map[string]string{
		"bare":               key,
		"spaces":             "  " + key + " \n\n",
		"variable":           "OMNI_SERVICE_ACCOUNT_KEY=" + key,
		"export":             "export OMNI_SERVICE_ACCOUNT_KEY='" + key + "'\n",
		"PowerShell":         `$env:OMNI_SERVICE_ACCOUNT_KEY = "` + key + `"`,
		"BOM and CRLF":       "\ufeff" + key + "\r\n",
		"UTF-16":             "\xff\xfe" + strings.Join(strings.Split(key, ""), "\x00") + "\x00",
		"wrapped":            wrap(key, "\r\n  "),
		"continued":          wrap(key, "\\\n"),
		"unpadded":           strings.TrimRight(key, "="),
		"omnictl":            omnictlOutput(key),
		"omnictl, wrapped":   omnictlOutput(wrap(key, "\n")),
		"omnictl, folded":    strings.Join(regexp.MustCompile(`.{1,70}`).FindAllString(omnictlOutput(key), -1), "\n"),
		"before the URL":     "OMNI_SERVICE_ACCOUNT_KEY=" + key + " # prod\nOMNI_ENDPOINT=https://omni.example.com\n",
		"quoted and wrapped": `"` + wrap(key, "\n") + `"`,
		"no-break spaces":    "export\u00a0OMNI_SERVICE_ACCOUNT_KEY=" + key + "\u00a0\n",
		"after a title":      "production\n" + key,
		"after another key":  "API_KEY=abc\nOMNI_SERVICE_ACCOUNT_KEY=" + key,
		"before another key": "OMNI_SERVICE_ACCOUNT_KEY=" + key + "\nAPI_KEY=abc",
		"before a word":      key + "\n\nthanks",
		"before a letter":    key + "\nx",
		"twice":              key + "\n" + key,
	}
}

func TestParseAsPeopleSaveIt(t *testing.T) {
	// Names of three lengths give each kind of padding.
	for _, name := range []string{"infra-provider:a", "infra-provider:ab", "infra-provider:abc"} {
		encoded := newKey(t, name, time.Hour)

		clean, err := omnikey.Parse([]byte(encoded))
		require.NoError(t, err)
		assert.Equal(t, name, clean.Name)
		assert.Equal(t, encoded, clean.Encoded())

		forms := savedForms(encoded)
		forms["old key in a comment"] = "# " + newKey(t, name, time.Hour) + "\n" + encoded
		forms["old variable in a comment"] = encoded + "\n  # OMNI_SERVICE_ACCOUNT_KEY=" + newKey(t, name, time.Hour)

		for form, text := range forms {
			key, err := omnikey.Parse([]byte(text))
			require.NoError(t, err, form)
			assert.Equal(t, clean, key, form)
		}
	}
}

func TestExpires(t *testing.T) {
	before := time.Now().Truncate(time.Second)

	key, err := omnikey.Parse([]byte(newKey(t, "a", 240*time.Hour)))
	require.NoError(t, err)
	assert.WithinRange(t, key.Expires.Add(-240*time.Hour), before, time.Now())

	key, err = omnikey.Parse([]byte(newKey(t, "a", 0)))
	require.NoError(t, err)
	assert.Zero(t, key.Expires)
}

func TestProviderID(t *testing.T) {
	for name, want := range map[string]string{"infra-provider:kubevirt-2": "kubevirt-2", "operator": "", "infra-provider:": ""} {
		id, isProvider := omnikey.Key{Name: name}.ProviderID()
		assert.Equal(t, want, id)
		assert.Equal(t, want != "", isProvider)
	}

	assert.Empty(t, omnikey.Key{}.Encoded())
}

func assertNoPartOf(t *testing.T, secret, output string) {
	t.Helper()

	for i := 0; i+16 <= len(secret); i += 8 {
		require.NotContains(t, output, secret[i:i+16])
		require.NotContains(t, output, fmt.Sprintf("%x", secret[i:i+16]))
	}
}

func TestParseRefuses(t *testing.T) {
	encoded := newKey(t, "one", time.Hour)

	account, err := serviceaccount.Decode(encoded)
	require.NoError(t, err)

	public, err := account.Key.ArmorPublic()
	require.NoError(t, err)

	for _, test := range []struct{ text, cause string }{
		{" \n", "empty"},
		{"OMNI_SERVICE_ACCOUNT_KEY=", "no service account key found"},
		{encoded[:len(encoded)/2], "cut short"},
		{encoded[:300] + encoded[308:], "damaged"},
		{encode(encoded), "base64 twice"},
		{public, "bare PGP key"},
		{encode(fmt.Sprintf(`{"name":"one","pgp_key":%q}`, public)), "cannot sign"},
		{encode(`{"alg":"none"}`), "another kind of token"},
		{encode(`{"alg":"none"}`) + ".e30.", "no service account key found"},
		{wrap(encode(encoded), "\n"), "base64 twice"},
		{"\x1b[32m" + encoded + "\x1b[0m", "colour codes"},
		{strings.Join(strings.Split(encoded, ""), "\x00") + "\x00", "UTF-16 with no byte order mark"},
		{encoded + "\r\n\x1a", "control characters"},
		{"```\n" + encoded + "\n```\n", "Markdown code block"},
		{encoded + "\n" + omnictlOutput(newKey(t, "two", time.Hour)), `two keys, of "one" and of "two"`},
		{encoded + "\n" + newKey(t, "two", time.Hour), `two keys, of "one" and of "two"`},
		{strings.Repeat(encoded, 100), "limit of 64 KiB"},
	} {
		_, err := omnikey.Parse([]byte(test.text))
		require.ErrorContains(t, err, test.cause)
		assertNoPartOf(t, encoded, err.Error())
	}
}

func TestLoad(t *testing.T) {
	encoded := newKey(t, "one", time.Hour)
	path := filepath.Join(t.TempDir(), "key")

	_, err := omnikey.Load(path)
	require.ErrorIs(t, err, os.ErrNotExist)
	require.ErrorContains(t, err, path)

	require.NoError(t, os.WriteFile(path, []byte(omnictlOutput(encoded)), 0o600))

	key, err := omnikey.Load(path)
	require.NoError(t, err)
	assert.Equal(t, encoded, key.Encoded())

	_, err = omnikey.Load(encoded)
	require.ErrorContains(t, err, "looks like a key")
	assertNoPartOf(t, encoded, err.Error())
}

func TestKeyNeverPrintsItsSecret(t *testing.T) {
	encoded := newKey(t, "one", time.Hour)

	key, err := omnikey.Parse([]byte(encoded))
	require.NoError(t, err)

	var output bytes.Buffer

	logger := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(&output), zap.InfoLevel))

	// fmt calls no method of an unexported field, and prints its insides.
	for _, value := range []any{key, &key, []omnikey.Key{key}, struct{ Key omnikey.Key }{key}, struct{ key omnikey.Key }{key}, struct{ key *omnikey.Key }{&key}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d", "%p"} {
			fmt.Fprintf(&output, verb, value)
		}

		logger.Info("", zap.Any("any", value), zap.Reflect("reflect", value))
		require.NoError(t, json.NewEncoder(&output).Encode(value))
		require.NoError(t, yaml.NewEncoder(&output).Encode(value))
	}

	assert.Contains(t, output.String(), `key of "one"`)
	assertNoPartOf(t, encoded, output.String())
}

func FuzzParse(f *testing.F) {
	for _, text := range savedForms(newKey(f, "infra-provider:a", time.Hour)) {
		f.Add([]byte(text))
	}

	f.Fuzz(func(t *testing.T, data []byte) {
		key, err := omnikey.Parse(data)
		if err != nil {
			assert.Zero(t, key)

			return
		}

		account, err := serviceaccount.Decode(key.Encoded())
		require.NoError(t, err, "Omni's client must take what we took")
		assert.Equal(t, account.Name, key.Name)
	})
}
