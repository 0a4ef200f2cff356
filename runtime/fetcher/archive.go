package fetcher

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"github.com/mikelolasagasti/xz"

	"tasklet/runtime/membudget"
)

type format int

const (
	notArchive format = iota
	plainTar
	gzipTar
	bzip2Tar
	xzTar
	zipArchive
	bareGzip
)

// suffixes are tried in order.
var suffixes = []struct {
	suffix string
	format format
}{
	{".tar", plainTar}, {".tgz", gzipTar}, {".tar.gz", gzipTar}, {".tbz2", bzip2Tar}, {".tar.bz2", bzip2Tar},
	{".txz", xzTar}, {".tar.xz", xzTar}, {".zip", zipArchive}, {".gz", bareGzip},
}

const (
	// An xz file names the size of its dictionary. Plain `xz` takes the first, and `xz -9` the second.
	usualDictionary = 8 << 20
	maxDictionary   = 64 << 20
	// The memory for a zip file's directory, which is about 450 bytes an entry.
	usualZipDirectory = 16 << 20
	maxZipDirectory   = 128 << 20
	// What a tar archive may spend on describing itself: in all, and for each entry allowed.
	baseOverhead     = 1 << 20
	tarEntryOverhead = 4096
)

// errMemory means that an archive needs more memory than it was given.
var errMemory = errors.New("it needs too much memory")

func formatOf(name string) format {
	for _, known := range suffixes {
		if strings.HasSuffix(strings.ToLower(name), known.suffix) {
			return known.format
		}
	}
	return notArchive
}

func gunzippedName(name string) string {
	base := path.Base(name)
	return base[:len(base)-len(".gz")]
}

// extract unpacks an archive at the top of the sandbox.
func (w *sandboxWriter) extract(ctx context.Context, r request, archive *os.File) (err error) {
	switch r.format {
	case xzTar:
		if err = w.unpackWithin(ctx, r, archive, usualDictionary, maxDictionary); errors.Is(err, errMemory) {
			err = fmt.Errorf("its dictionary is over the limit of %d MiB; compress it with `xz -9` or less", maxDictionary>>20)
		}
	case zipArchive:
		if err = w.unpackWithin(ctx, r, archive, usualZipDirectory, maxZipDirectory); errors.Is(err, errMemory) {
			err = fmt.Errorf("its directory takes over %d MiB of memory, the limit; split it, or make it a tar archive", maxZipDirectory>>20)
		}
	default:
		err = w.unpack(ctx, r, archive, 0)
	}
	if err != nil {
		return fmt.Errorf("unpack %q: %w", r.name, err)
	}
	return nil
}

// unpackWithin tries with the memory that most archives need, so that many can
// be unpacked at once. One that turns out to need more begins again with the most.
func (w *sandboxWriter) unpackWithin(ctx context.Context, r request, archive *os.File, usual, most int64) error {
	bytesLeft := w.bytes.left
	entries := w.entries
	if err := w.unpack(ctx, r, archive, usual); !errors.Is(err, errMemory) {
		return err
	}
	w.bytes.left = bytesLeft
	w.entries = entries
	return w.unpack(ctx, r, archive, most)
}

// unpack may take memory for an xz dictionary or a zip directory.
func (w *sandboxWriter) unpack(ctx context.Context, r request, archive *os.File, memory int64) error {
	release, err := membudget.Reserve(ctx, membudget.Tar+memory)
	if err != nil {
		return err
	}
	defer release()
	err = w.decode(ctx, r, archive, memory)
	if errors.Is(err, xz.ErrMemlimit) {
		return errMemory
	}
	return err
}

func (w *sandboxWriter) decode(ctx context.Context, r request, archive *os.File, memory int64) (err error) {
	var stream io.Reader = bufio.NewReader(io.NewSectionReader(archive, 0, math.MaxInt64))
	switch r.format {
	case zipArchive:
		return w.unzip(ctx, archive, memory)
	case gzipTar, bareGzip:
		stream, err = gzip.NewReader(stream)
	case bzip2Tar:
		stream = bzip2.NewReader(stream)
	case xzTar:
		stream, err = xz.NewReader(stream, uint32(memory))
	}
	if err != nil {
		return err
	}
	if r.format == bareGzip {
		return w.writeFile(ctx, gunzippedName(r.name), plainMode, time.Time{}, stream)
	}
	// Headers and padding are never written, and so need a bound of their own.
	overhead := baseOverhead + tarEntryOverhead*int64(w.options.MaxEntries)
	bound := &budget{left: min(w.bytes.left, math.MaxInt64-overhead) + overhead, exceeded: w.bytes.exceeded}
	return w.untar(ctx, &budgetReader{ctx: ctx, from: stream, budget: bound})
}

func (w *sandboxWriter) untar(ctx context.Context, stream io.Reader) error {
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := w.untarEntry(ctx, header, archive); err != nil {
			return err
		}
	}
	// The compressor's checksum comes last. Some tars pad beyond it.
	if _, err := io.Copy(io.Discard, stream); !errors.Is(err, gzip.ErrHeader) {
		return err
	}
	return nil
}

func (w *sandboxWriter) untarEntry(ctx context.Context, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := cleanName(header.Name)
	if err != nil {
		return err
	}
	switch mode := header.FileInfo().Mode(); header.Typeflag {
	case tar.TypeDir:
		return w.makeFolder(name, mode)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		return w.writeFile(ctx, name, mode, header.ModTime, content)
	case tar.TypeSymlink:
		return w.symlink(name, header.Linkname)
	case tar.TypeLink:
		return w.hardLink(name, header.Linkname)
	default: // Devices and FIFOs are left out.
		return w.countEntry()
	}
}

func (w *sandboxWriter) unzip(ctx context.Context, file *os.File, memory int64) error {
	archive, err := openZip(file, memory)
	if err != nil {
		return err
	}
	for _, entry := range archive.File {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := w.unzipEntry(ctx, entry); err != nil {
			return err
		}
	}
	return nil
}

func (w *sandboxWriter) unzipEntry(ctx context.Context, entry *zip.File) error {
	// Some Windows programs separate with backslashes.
	entry.Name = strings.ReplaceAll(entry.Name, `\`, "/")
	name, err := cleanName(entry.Name)
	if err != nil {
		return err
	}
	mode := entry.Mode()
	if mode.IsDir() {
		return w.makeFolder(name, mode)
	}
	content, err := entry.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	switch mode.Type() {
	case 0:
		return w.writeFile(ctx, name, cmp.Or(mode, plainMode), entry.Modified, content)
	case fs.ModeSymlink:
		target, err := io.ReadAll(io.LimitReader(content, maxNameBytes))
		if err != nil {
			return err
		}
		return w.symlink(name, string(target))
	default:
		return w.countEntry()
	}
}
