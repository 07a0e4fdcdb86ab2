// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// justWithin returns results that only just meet each target.
func justWithin() *bench {
	timed := func(l load, peak mebibytes) *series {
		return &series{
			load: l, peakUp: peak, peakRestart: peak,
			ours:  []trial{{took: time.Minute, peak: peak}, {took: 15 * time.Second}, {took: time.Second}},
			floor: []trial{{took: 10 * time.Second}, {took: time.Second}, {took: time.Minute}},
		}
	}

	return &bench{
		options: options{rows: allRows, sizes: []int{1000, 10000}, others: 10000},
		results: results{
			series:  []*series{timed(load{machines: 1000}, 100), timed(load{machines: 10000}, 300)},
			delayed: timed(load{machines: 1000, latency: addedLatency}, 0),
			moveP99: []time.Duration{99 * time.Millisecond}, bareWriteP99: []time.Duration{time.Millisecond},
			peakAlone: []mebibytes{80}, peakAmong: []mebibytes{84.9},
			operator: operatorResult{peakUp: 100, peakRestart: 100, labelled: 1000},
		},
	}
}

func TestEachTargetCanBeMissed(t *testing.T) {
	require.Equal(t, 9, strings.Count(justWithin().figures(""), "| pass |"))

	for name, worsen := range map[string]func(*bench){
		"time":               func(b *bench) { b.series[0].ours[1].took += time.Millisecond },
		"time at 10,000":     func(b *bench) { b.series[1].floor[0].took -= time.Millisecond },
		"latency":            func(b *bench) { b.delayed.ours[1].took += time.Millisecond },
		"move":               func(b *bench) { b.moveP99[0] += time.Millisecond },
		"memory in one run":  func(b *bench) { b.series[0].ours[2].peak = 101 },
		"memory with all up": func(b *bench) { b.series[1].peakUp++ },
		"memory in restart":  func(b *bench) { b.series[1].peakRestart++ },
		"operator key":       func(b *bench) { b.operator.peakRestart++ },
		"operator key fails": func(b *bench) { b.operator.labelled = 0 },
		"others":             func(b *bench) { b.peakAmong[0] = 85 },
		"rest":               func(b *bench) { b.writesAtRest++ },
		"restart":            func(b *bench) { b.writesInRestarts++ },
	} {
		b := justWithin()
		worsen(b)

		assert.Equal(t, 1, strings.Count(b.figures(""), "MISS"), name)
	}
}

func TestComparisonDividesByTheBaseline(t *testing.T) {
	b := justWithin()
	b.other = justWithin()
	b.other.series[0].ours[1].took *= 2

	assert.Equal(t, 1, strings.Count(b.comparison(), "| 0.50 |"))
	assert.Equal(t, 7, strings.Count(b.comparison(), "| 1.00 |"), "no writes have no ratio")
}

func TestPercentile(t *testing.T) {
	var values []int

	for i := 300; i > 0; i-- {
		values = append(values, i)
	}

	assert.Equal(t, 297, percentile(values, 99))
	assert.Equal(t, 300, percentile(values, 100))
	assert.Equal(t, 2, median([]int{3, 1, 2}))
	assert.Equal(t, 7, median([]int{7}))
}

func TestParseKubeCalls(t *testing.T) {
	writes, reads, err := parseKubeCalls([]byte(`# TYPE apiserver_request_total counter
apiserver_request_total{code="201",resource="services",verb="POST"} 1
apiserver_request_total{code="409",resource="services",verb="PATCH"} 2
apiserver_request_total{code="200",resource="endpointslices",verb="DELETE"} 4
apiserver_request_total{code="404",resource="services",verb="GET"} 8
apiserver_request_total{code="201",resource="ipaddresses",verb="POST"} 16
`))
	require.NoError(t, err)
	assert.Equal(t, []int{7, 8}, []int{writes, reads})

	_, _, err = parseKubeCalls(nil)
	require.Error(t, err, "a renamed metric must not read as no writes")
}

func TestFiguresReplaceThoseInTheDocs(t *testing.T) {
	docs := []byte("# Performance\n" + beginMark + endMark + "## Method\n")
	dir := t.TempDir()
	page := filepath.Join(dir, "performance.md")

	require.NoError(t, os.WriteFile(page, docs, 0o600))
	require.NoError(t, writeFigures(page, "first figures\n", ""))
	require.NoError(t, writeFigures(page, "second figures\n", plot(justWithin().series)))

	text, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.NotContains(t, string(text), "first figures")
	assert.Regexp(t, `(?s)^# Performance.*second figures.*\(performance\.svg\).*## Method`, string(text))

	svg, err := os.ReadFile(filepath.Join(dir, plotFile))
	require.NoError(t, err)

	var drawn struct {
		Lines []struct{} `xml:"polyline"`
		Dots  []struct{} `xml:"circle"`
	}

	require.NoError(t, xml.Unmarshal(svg, &drawn))
	assert.Len(t, drawn.Lines, 3)
	assert.Len(t, drawn.Dots, 12)
}

func TestBadFlagsAreRefusedBeforeTheRun(t *testing.T) {
	for args, want := range map[string]string{
		"-rows speed":             `"speed" is none of time,`,
		"-sizes 1k":               `"1k" is no number`,
		"-sizes 50001":            "from 1 to 50000",
		"-runs 0":                 "at least 1",
		"time":                    "is no flag",
		"-rows time -write x.md":  "needs all rows",
		"-write ../../.gitignore": "has no place for the figures",
	} {
		_, err := parseFlags(strings.Fields(args))
		assert.ErrorContains(t, err, want, args)
	}
}
