package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/server/versioned"
)

// holding is a holder's use and request, in MiB.
type holding struct{ used, request int64 }

// surveyOf is of a disk of 1 GiB, whose floor is 32 MiB.
func surveyOf(freeMiB uint64, holdings map[runtime.ID]holding) DiskSurvey {
	survey := DiskSurvey{At: epoch, Holders: map[runtime.ID]DiskHolder{}}
	survey.Space = disk.Space{Total: runtime.DiskUsage{Bytes: 1 << 30}, Free: runtime.DiskUsage{Bytes: freeMiB << 20}}
	for id, h := range holdings {
		survey.Holders[id] = DiskHolder{Used: runtime.DiskUsage{Bytes: uint64(h.used) << 20}, RequestBytes: h.request << 20}
	}
	return survey
}

func TestWhoPaysForAShortDisk(t *testing.T) {
	type holdings = map[runtime.ID]holding
	for name, c := range map[string]struct {
		before, after holdings
		want          DiskVerdict
	}{
		"the one that grew, not the biggest": {
			holdings{"big": {used: 800}}, holdings{"big": {used: 801}, "new": {used: 99}}, DiskVerdict{Offender: "new"},
		},
		"nobody, if other files took most": {
			holdings{"big": {used: 800}}, holdings{"big": {used: 840}}, DiskVerdict{Foreign: true},
		},
		"the fastest of several that together took most": {
			nil, holdings{"a": {used: 20}, "b": {used: 25}, "c": {used: 20}}, DiskVerdict{Offender: "b"},
		},
		"one beyond its request before one within it": {
			holdings{"beyond": {500, 100}}, holdings{"beyond": {500, 100}, "within": {100, 200}}, DiskVerdict{Offender: "beyond"},
		},
		"of those beyond their requests, one that grows": {
			holdings{"quiet": {used: 500}}, holdings{"quiet": {used: 500}, "grows": {used: 40}, "within": {60, 200}}, DiskVerdict{Offender: "grows"},
		},
		"one within its request, if no other has enough to matter": {
			nil, holdings{"small": {used: 2}, "within": {98, 200}}, DiskVerdict{Offender: "within"},
		},
	} {
		require.Equal(t, c.want, surveyOf(30, c.after).Blame(disk.Bytes, surveyOf(130, c.before)), name)
	}
}

func TestGrowthIsNotCountedFromJustAboveTheFloor(t *testing.T) {
	baseline := surveyOf(100, nil)
	for freeMiB, outdated := range map[uint64]bool{140: true, 120: false, 80: false, 70: true, 60: false, 0: false} {
		require.Equal(t, outdated, baseline.Outdated(surveyOf(freeMiB, nil).Space), "with %d MiB free", freeMiB)
	}
}

func TestABlurredSurveyIsTakenAgain(t *testing.T) {
	survey := surveyOf(100, nil)
	require.False(t, survey.BlurredSince(surveyOf(110, nil).Space))
	survey.Blurred = survey.BlurredSince(surveyOf(120, nil).Space)
	require.True(t, survey.Outdated(survey.Space))
}

func TestASurveyOfVersion1Opens(t *testing.T) {
	survey, err := versioned.Decode[DiskSurvey]([]byte(`{"version":1,"data":{"at":"2027-01-01T00:00:00Z",
		"space":{"total":{"bytes":1073741824,"inodes":0},"free":{"bytes":5242880,"inodes":0}},"reserved":{"bytes":7},
		"holders":{"a":{"used":{"bytes":1048576,"inodes":0},"requestBytes":2097152}}}}`))
	require.NoError(t, err)
	want := surveyOf(5, map[runtime.ID]holding{"a": {used: 1, request: 2}})
	want.Reserved = map[disk.Resource]int64{disk.Bytes: 7}
	require.Equal(t, want, survey)
}
