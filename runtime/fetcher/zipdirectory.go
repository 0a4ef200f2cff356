package fetcher

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"os"
)

// The signatures of an entry of a zip file's directory, and of the record that counts them.
var (
	zipEntrySignature = []byte("PK\x01\x02")
	zip64EndSignature = []byte("PK\x06\x06")
)

// openZip fails with errMemory if the directory takes more than memory.
// archive/zip keeps all of it, and reads on past the size that the file declares for it.
func openZip(file *os.File, memory int64) (*zip.Reader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	directory := &budget{left: memory, exceeded: errMemory}
	archive, err := zip.NewReader(directoryMeter{file, directory}, info.Size())
	directory.left = math.MaxInt64 // From here on it reads the files' content.
	return archive, err
}

// directoryMeter charges for what archive/zip will make of the bytes that it reads.
type directoryMeter struct {
	from   io.ReaderAt
	memory *budget
}

func (m directoryMeter) ReadAt(p []byte, offset int64) (int, error) {
	const (
		// An entry is a zip.File, and its bytes are kept both as read and as strings.
		entryMemory = 256
		copies      = 2
		// The count in this record sizes a slice before any entry is read.
		zip64EndBytes = 56
		countOffset   = 32
	)
	n, err := m.from.ReadAt(p, offset)
	isEnd := n == zip64EndBytes && bytes.HasPrefix(p, zip64EndSignature)
	if isEnd && binary.LittleEndian.Uint64(p[countOffset:]) > uint64(m.memory.left/entryMemory) {
		return 0, m.memory.exceeded
	}
	if err := m.memory.spend(copies*n + entryMemory*bytes.Count(p[:n], zipEntrySignature)); err != nil {
		return 0, err
	}
	return n, err
}
