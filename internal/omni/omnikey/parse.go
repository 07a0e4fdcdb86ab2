// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package omnikey

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"time"
	"unique"

	"github.com/ProtonMail/gopenpgp/v2/crypto"
	"github.com/siderolabs/go-api-signature/pkg/serviceaccount"

	"github.com/omni-kubespan/omni-kubespan/internal/textfile"
)

const (
	// MaxSize is the most bytes that a key and the text around it may have.
	MaxSize = 64 << 10

	maxCandidates = 64
	cure          = "use the value of OMNI_SERVICE_ACCOUNT_KEY that Omni or omnictl showed"
)

var (
	comment = regexp.MustCompile(`(?m)^[ \t]*#.*$`)
	// A key is a JSON object in base64, which fixes how it starts.
	keyStart  = regexp.MustCompile(`\b(eyJ|eyA|ewo)`)
	wrappedAt = regexp.MustCompile(`^[A-Za-z0-9+/\s\\]*`)
	unwrap    = strings.NewReplacer(" ", "", "\t", "", "\n", "", `\`, "")

	errDamaged = errors.New("the key is cut short or damaged; " + cure + ", in full")
)

// Load reads a key from a file.
func Load(path string) (Key, error) {
	data, err := textfile.Read(path, MaxSize)
	if err != nil {
		// The path is left out where it may be the secret itself, given to the wrong flag.
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok && (len(path) > 255 || strings.Contains(path, "eyJ")) {
			return Key{}, fmt.Errorf("the key file's name looks like a key; give the path of a file that holds it: %w", pathErr.Err)
		}

		return Key{}, fmt.Errorf("reading the key file: %w", err)
	}

	key, err := Parse(data)
	if err != nil {
		return Key{}, fmt.Errorf("%s: %w", path, err)
	}

	return key, nil
}

// Parse finds the one key in a text: bare, assigned to a variable, quoted, wrapped, or amid all that omnictl prints.
// An expired key is no error. No error quotes the text.
func Parse(data []byte) (Key, error) {
	text, err := textfile.Decode(data, MaxSize)
	if err != nil {
		return Key{}, fmt.Errorf("not a key: %w", err)
	}

	text = comment.ReplaceAllString(text, "")

	var (
		found  Key
		reason error
	)

	for _, start := range keyStart.FindAllStringIndex(text, maxCandidates) {
		key, err := decode(unwrap.Replace(wrappedAt.FindString(text[start[0]:])))

		switch {
		case err != nil && reason == nil:
			reason = err
		case err != nil:
		case found != Key{} && found != key:
			return Key{}, fmt.Errorf("there are two keys, of %q and of %q; keep one, and put # before the other or remove it", found.Name, key.Name)
		default:
			found = key
		}
	}

	switch {
	case found != Key{}:
		return found, nil
	case reason != nil:
		return Key{}, reason
	default:
		return Key{}, explainMissing(text)
	}
}

func explainMissing(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("the key is empty; " + cure)
	case strings.Contains(text, "BEGIN PGP"):
		return errors.New("this is a bare PGP key, not a service account key; " + cure)
	case strings.Contains(text, "ZXlK"):
		return errors.New("the key is in base64 twice, as in the data of a Kubernetes Secret; decode it once with `base64 -d`")
	default:
		return errors.New("no service account key found (one starts with eyJ); " + cure)
	}
}

// decode reads a key from the start of unpadded base64. Words may follow it, since only the JSON says where a wrapped key ends.
// The libraries' errors are dropped, as they can quote their input.
func decode(text string) (Key, error) {
	if len(text)%4 == 1 {
		text = text[:len(text)-1]
	}

	raw, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil {
		return Key{}, errDamaged
	}

	var account serviceaccount.JSON

	decoder := json.NewDecoder(bytes.NewReader(raw))
	if decoder.Decode(&account) != nil {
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
