package main

import (
	"io"
	"os"
	"strings"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
)

// progressBars draws progress on standard error, if that is a terminal.
type progressBars struct {
	screen *mpb.Progress
	all    map[string]*mpb.Bar
	// stages has each bar's last word, which the library's goroutine reads.
	stages sync.Map
}

func newProgressBars() *progressBars {
	b := &progressBars{all: map[string]*mpb.Bar{}}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		b.screen = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
	}
	return b
}

func (b *progressBars) bar(name string, total int64) *mpb.Bar {
	if b.all[name] == nil {
		// A bar made with no total is not finished by reaching it: unpacking follows.
		b.all[name] = b.screen.AddBar(0,
			mpb.PrependDecorators(decor.Name(text.Printable(name), decor.WCSyncSpaceR), decor.Any(func(decor.Statistics) string {
				stage, _ := b.stages.LoadOrStore(name, "")
				return stage.(string)
			}, decor.WC{W: len("downloading"), C: decor.DindentRight})),
			mpb.AppendDecorators(decor.CountersKibiByte("% .1f / % .1f")))
		b.all[name].SetTotal(total, false)
	}
	return b.all[name]
}

func (b *progressBars) layer(progress *pb.LayerProgress) {
	if b.screen == nil {
		return
	}
	name := shortDigest(progress.GetDigest())
	b.stages.Store(name, strings.ToLower(strings.TrimPrefix(progress.GetStage().String(), "LAYER_STAGE_")))
	b.bar(name, int64(progress.GetTotalBytes())).SetCurrent(int64(progress.GetBytes()))
}

func (b *progressBars) upload(file *os.File) io.Reader {
	info, err := file.Stat()
	if b.screen == nil || err != nil || !info.Mode().IsRegular() {
		return file
	}
	reader, err := b.bar("archive", info.Size()).ProxyReader(file)
	if err != nil {
		return file
	}
	return reader
}

// close leaves the bars as they stand.
func (b *progressBars) close() {
	for _, bar := range b.all {
		bar.Abort(false)
	}
	if b.screen != nil {
		b.screen.Wait()
	}
}
