// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// Command download saves a program, for hack/tools.sh on a machine that has no curl.
//
// Usage: download URL FILE. The program's SHA-256 sum must be published at URL.sha256.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	log.SetFlags(0)

	if len(os.Args) != 3 {
		log.Fatal("usage: download URL FILE")
	}

	if err := download(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func download(ctx context.Context, url, file string) error {
	published, err := get(ctx, url+".sha256")
	if err != nil {
		return err
	}

	program, err := get(ctx, url)
	if err != nil {
		return err
	}

	if sum := sha256.Sum256(program); hex.EncodeToString(sum[:]) != string(bytes.TrimSpace(published)) {
		return fmt.Errorf("%s does not have its published SHA-256 sum: try again", url)
	}

	return os.WriteFile(file, program, 0o755)
}

func get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}

	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}

	defer response.Body.Close() //nolint:errcheck // It is only read.

	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}

	return io.ReadAll(response.Body)
}
