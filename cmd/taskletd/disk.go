package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"tasklet/cmd/internal/timespan"
	"tasklet/runtime/fetcher"
	"tasklet/server/collector"
	"tasklet/server/resources"
)

// diskSettings are the flags of the fetcher, disk limits and garbage collection.
type diskSettings struct {
	FetchStallTimeout, FetchCacheSize, FetchMaxSize string
	DiskInterval                                    string
	GCDelay, GCHeadroom, GCInterval                 string
}

type diskConfig struct {
	fetcher                  fetcher.Options
	gc                       collector.Policy
	diskInterval, gcInterval time.Duration
}

func (s *diskSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.FetchStallTimeout, "fetch-stall-timeout", "1m", "how long the download of a task's URI may make no progress")
	flags.StringVar(&s.FetchCacheSize, "fetch-cache-size", "2Gi", "the most that the fetcher's cache holds")
	flags.StringVar(&s.FetchMaxSize, "fetch-max-size", "32Gi", "the most that one task may fetch and unpack")
	flags.StringVar(&s.DiskInterval, "disk-interval", "15s", "how often tasks with a disk limit are measured")
	flags.StringVar(&s.GCDelay, "gc-delay", "168h", "how long sandboxes, results and unused images are kept while the disk has room, or never to keep them all")
	flags.StringVar(&s.GCHeadroom, "gc-headroom", "10%", "the part of the disk to keep free; below that, caches, unused images and large sandboxes are collected early")
	flags.StringVar(&s.GCInterval, "gc-interval", "1m", "how often garbage is collected")
}

func (s diskSettings) resolve(dataDir string) (diskConfig, error) {
	c := diskConfig{fetcher: fetcher.Options{CacheDir: filepath.Join(dataDir, "fetched")}}
	var delayErr error
	if !strings.EqualFold(strings.TrimSpace(s.GCDelay), "never") {
		delayErr = parseTime(&c.gc.Delay, "gc-delay", s.GCDelay)
	}
	err := cmp.Or(delayErr,
		parseTime(&c.fetcher.StallTimeout, "fetch-stall-timeout", s.FetchStallTimeout),
		parseSize(&c.fetcher.CacheBytes, "fetch-cache-size", s.FetchCacheSize),
		parseSize(&c.fetcher.MaxBytes, "fetch-max-size", s.FetchMaxSize),
		parseTime(&c.diskInterval, "disk-interval", s.DiskInterval),
		parseTime(&c.gcInterval, "gc-interval", s.GCInterval),
		parseFraction(&c.gc.Headroom, "gc-headroom", s.GCHeadroom))
	return c, err
}

func parseTime(into *time.Duration, key, text string) (err error) {
	if *into, err = timespan.Parse(text); err != nil || *into <= 0 {
		return fmt.Errorf("%s: give a time above zero and its unit, such as 30s, 2m, 24h or 7d, not %q", key, text)
	}
	return nil
}

func parseSize(into *int64, key, text string) error {
	mib, err := resources.ParseMiB(text)
	milli, rangeErr := resources.ToMilli(mib)
	if *into = milli.Bytes(); err != nil || rangeErr != nil || *into == 0 {
		return fmt.Errorf("%s: give a size above zero, such as 512Mi or 2Gi, not %q", key, text)
	}
	return nil
}

func parseFraction(into *float64, key, text string) (err error) {
	number, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	if *into, err = strconv.ParseFloat(strings.TrimSpace(number), 64); isPercent {
		*into /= 100
	}
	if valid := *into >= 0 && *into <= 1; err != nil || !valid {
		return fmt.Errorf("%s: give a part of the whole, such as 10%% or 0.1, not %q", key, text)
	}
	return nil
}
