// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAProgramWithItsPublishedSumIsSaved(t *testing.T) {
	sum := &fstest.MapFile{Data: fmt.Appendf(nil, "%x\n", sha256.Sum256([]byte("program")))}
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"whole": {Data: []byte("program")}, "whole.sha256": sum, "cut": {Data: []byte("prog")}, "cut.sha256": sum,
	}))
	t.Cleanup(server.Close)

	file := filepath.Join(t.TempDir(), "tool")

	require.ErrorContains(t, download(t.Context(), server.URL+"/cut", file), "published SHA-256 sum")
	require.ErrorContains(t, download(t.Context(), server.URL+"/missing", file), "404")
	assert.NoFileExists(t, file)

	require.NoError(t, download(t.Context(), server.URL+"/whole", file))

	saved, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "program", string(saved))
}
