// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Package omnikey reads Omni service account keys, and keeps them out of logs.
package omnikey

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"
	"unique"

	"github.com/ProtonMail/gopenpgp/v2/crypto"
	"github.com/siderolabs/go-api-signature/pkg/serviceaccount"
	"github.com/siderolabs/omni/client/pkg/access"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Key is a service account key. Printing, logging or marshaling it never shows its secret. Two readings of one key are ==.
type Key struct {
	// Name is the service account's: "infra-provider:<id>" for a provider.
	Name string
	// Expires is zero for a key that never does.
	Expires time.Time

	// A handle compares by value, yet fmt's reflection sees only a pointer in it.
	encoded unique.Handle[string]
}

// ProviderID returns the ID of the infra provider that the key belongs to, if it is a provider's.
func (k Key) ProviderID() (string, bool) {
	account := access.ParseServiceAccountFromName(k.Name)
	if !account.IsInfraProvider || account.BaseName == "" {
		return "", false
	}

	return account.BaseName, true
}

// Expired reports whether the key's time is up.
func (k Key) Expired() bool {
	return !k.Expires.IsZero() && time.Now().After(k.Expires)
}

// Encoded returns the secret, in the form that client.WithServiceAccount takes. It is empty for the zero Key.
func (k Key) Encoded() string {
	if k.encoded == (unique.Handle[string]{}) {
		return ""
	}

	return k.encoded.Value()
}

// String names the key's account.
func (k Key) String() string {
	return fmt.Sprintf("key of %q", k.Name)
}

const (
	// maxSize is the most bytes that a key and the text around it may have.
	maxSize = 64 << 10
	// keyStart is {"name in base64.
	keyStart = "eyJuYW1l"

	cure = "use the value of OMNI_SERVICE_ACCOUNT_KEY that Omni or omnictl showed"
)

var (
	// keyLine is a line that holds a key, or a part of a wrapped one: bare or assigned to a variable, with or without quotes.
	keyLine = regexp.MustCompile(`^(?:[^#]*_KEY\s*=)?["'\s\pZ]*([A-Za-z0-9+/]+)=*["'\s\pZ\\]*(?:#.*)?$`)
	control = regexp.MustCompile(`[\x00-\x08\x0e-\x1f]`)

	errDamaged = errors.New("the key is cut short or damaged; " + cure + ", in full")
)

// Load reads a key from a file.
func Load(path string) (Key, error) {
	file, err := os.Open(path)
	if err != nil {
		// The path is left out where it may be the secret itself, given to the wrong flag.
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok && (len(path) > 255 || strings.Contains(path, "eyJ")) {
			return Key{}, fmt.Errorf("the key file's name looks like a key; give the path of a file that holds it: %w", pathErr.Err)
		}

		return Key{}, fmt.Errorf("reading the key file: %w", err)
	}

	defer file.Close() //nolint:errcheck // it was only read

	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return Key{}, fmt.Errorf("reading the key file: %w", err)
	}

	key, err := Parse(data)
	if err != nil {
		return Key{}, fmt.Errorf("%s: %w", path, err)
	}

	return key, nil
}

// Parse reads the one key of a text: bare, assigned to a variable, quoted, wrapped, or amid all that omnictl prints.
// An expired key is no error. No error quotes the text.
func Parse(data []byte) (Key, error) {
	if len(data) > maxSize {
		return Key{}, fmt.Errorf("not a key: larger than the limit of %d KiB; check that it is the right file", maxSize>>10)
	}

	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))

	switch {
	case err != nil || control.MatchString(text):
		return Key{}, errors.New("not a key: it holds control characters, as colour codes and UTF-16 with no byte order mark do; save it as plain UTF-8")
	case strings.TrimSpace(text) == "":
		return Key{}, errors.New("the key is empty; " + cure)
	case strings.Contains(text, "```"):
		return Key{}, errors.New("the key is in a Markdown code block; remove the fences around it")
	case strings.Contains(text, "BEGIN PGP"):
		return Key{}, errors.New("this is a bare PGP key, not a service account key; " + cure)
	}

	var found Key

	for _, encoded := range unwrap(text) {
		key, err := decode(encoded)
		if err != nil {
			return Key{}, err
		}

		if found != (Key{}) && found != key {
			return Key{}, fmt.Errorf("there are two keys, of %q and of %q; keep one, and put # before the other or remove it", found.Name, key.Name)
		}

		found = key
	}

	if found == (Key{}) {
		return Key{}, errors.New("no service account key found on a line of its own (one starts with eyJ); " + cure)
	}

	return found, nil
}

// unwrap joins the lines of each key, without padding. It skips the others, such as comments and omnictl's advice.
func unwrap(text string) []string {
	var (
		keys  []string
		inKey bool
	)

	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		switch match := keyLine.FindStringSubmatch(line); {
		case match == nil:
			inKey = false
		case len(keys) == 0 || strings.HasPrefix(match[1], keyStart):
			keys, inKey = append(keys, match[1]), true
		case inKey:
			keys[len(keys)-1] += match[1]
		}
	}

	// A first line that is no key is kept only for the error that it gives.
	if len(keys) > 1 && !strings.HasPrefix(keys[0], keyStart) {
		return keys[1:]
	}

	return keys
}

// decode drops the libraries' errors, as they can quote their input.
func decode(encoded string) (Key, error) {
	var account serviceaccount.JSON

	// A word on the line after the key has been joined to it, and is left unread.
	raw, _ := base64.RawStdEncoding.DecodeString(encoded) //nolint:errcheck // what comes before the fault is returned
	decoder := json.NewDecoder(bytes.NewReader(raw))

	switch {
	case bytes.HasPrefix(raw, []byte(keyStart)):
		return Key{}, errors.New("the key is in base64 twice, as in the data of a Kubernetes Secret; decode it once with `base64 -d`")
	case decoder.Decode(&account) != nil:
		return Key{}, errDamaged
	}

	if account.Name == "" || account.PGPKey == "" {
		return Key{}, errors.New("this is another kind of token, not a service account key; " + cure)
	}

	pgpKey, err := crypto.NewKeyFromArmored(account.PGPKey)
	if err != nil {
		return Key{}, errDamaged
	}

	if unlocked, err := pgpKey.IsUnlocked(); err != nil || !unlocked {
		return Key{}, errors.New("the key cannot sign: its private part is missing or has a passphrase; " + cure)
	}

	key := Key{Name: account.Name, encoded: unique.Make(base64.StdEncoding.EncodeToString(raw[:decoder.InputOffset()]))}
	entity := pgpKey.GetEntity()

	if signature, _ := entity.PrimarySelfSignature(); signature != nil && signature.KeyLifetimeSecs != nil && *signature.KeyLifetimeSecs != 0 {
		key.Expires = entity.PrimaryKey.CreationTime.Add(time.Duration(*signature.KeyLifetimeSecs) * time.Second).UTC()
	}

	return key, nil
}
