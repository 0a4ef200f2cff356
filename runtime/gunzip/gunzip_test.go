package gunzip_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/iotest"

	fastgzip "github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/require"

	"tasklet/runtime/gunzip"
)

func pack(tb testing.TB, plain []byte, level int) []byte {
	var packed bytes.Buffer
	w, err := gzip.NewWriterLevel(&packed, level)
	require.NoError(tb, err)
	w.Header = gzip.Header{Name: "name", Comment: "comment", Extra: []byte("extra")}
	_, err = w.Write(plain)
	require.NoError(tb, errors.Join(err, w.Close()))
	return packed.Bytes()
}

// sample has runs, matches at every distance, noise, and bytes so rare that their codes are long.
func sample(seed uint64, size int) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	plain := []byte{0}
	for len(plain) < size {
		if random.IntN(2) == 0 {
			for range random.IntN(40) {
				plain = append(plain, byte(random.ExpFloat64()*float64(1+seed%5*12)))
			}
			continue
		}
		distance := 1 + random.IntN(min(len(plain), 1<<random.IntN(16)))
		for range random.IntN(1 << random.IntN(10)) {
			plain = append(plain, plain[len(plain)-distance])
		}
	}
	return plain[:size]
}

func TestWhatGzipPacksComesBack(t *testing.T) {
	for seed, size := range []int{0, 1, 100, 70_000, 300_000, 600_000, 600_001} {
		plain := sample(uint64(seed), size)
		for _, level := range []int{gzip.HuffmanOnly, gzip.NoCompression, gzip.BestSpeed, gzip.DefaultCompression} {
			packed := pack(t, plain, level)
			for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
				got, err := io.ReadAll(gunzip.NewReader(wrap(bytes.NewReader(packed))))
				require.NoError(t, err, "%d bytes at level %d", size, level)
				require.True(t, bytes.Equal(plain, got), "%d bytes at level %d", size, level)
			}
		}
	}
}

func TestMembersAreJoinedAndPaddingIsIgnored(t *testing.T) {
	packed := slices.Concat(pack(t, []byte("one "), 6), pack(t, nil, 0), pack(t, []byte("two"), 1), make([]byte, 512))
	got, err := io.ReadAll(gunzip.NewReader(bytes.NewReader(packed)))
	require.NoError(t, err)
	require.Equal(t, "one two", string(got))
}

func TestADamagedStreamFails(t *testing.T) {
	const headerBytes = 30
	plain := sample(1, 400)
	for _, level := range []int{gzip.NoCompression, gzip.DefaultCompression} {
		packed := pack(t, plain, level)
		for i := range packed {
			got, err := io.ReadAll(gunzip.NewReader(bytes.NewReader(packed[:i])))
			require.ErrorIs(t, err, io.ErrUnexpectedEOF, "cut at %d", i)
			require.True(t, bytes.HasPrefix(plain, got), "cut at %d", i)

			flipped := slices.Clone(packed)
			flipped[i] ^= 1 << (i % 8)
			// Some bits are only padding.
			if got, err := io.ReadAll(gunzip.NewReader(bytes.NewReader(flipped))); err == nil && i >= headerBytes {
				require.Equal(t, plain, got, "flipped at %d", i)
			}
		}
		_, err := io.ReadAll(gunzip.NewReader(io.MultiReader(bytes.NewReader(packed[:50]), iotest.ErrReader(os.ErrClosed))))
		require.ErrorIs(t, err, os.ErrClosed)
	}
}

func FuzzSameAsTheStandardLibrary(f *testing.F) {
	for seed, level := range []int{gzip.HuffmanOnly, gzip.NoCompression, gzip.BestSpeed, gzip.BestCompression} {
		f.Add(pack(f, sample(uint64(seed), 40), level))
		f.Add(pack(f, sample(uint64(seed), 2000), level))
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		got, err := io.ReadAll(gunzip.NewReader(bytes.NewReader(packed)))
		standard, wantErr := gzip.NewReader(bytes.NewReader(packed))
		if wantErr != nil {
			return
		}
		// A changed stream seldom keeps its checksum, but both have decoded all of it by then.
		if want, wantErr := io.ReadAll(standard); wantErr == nil || errors.Is(wantErr, gzip.ErrChecksum) {
			require.Equal(t, wantErr, err)
			require.True(t, bytes.Equal(want, got))
		}
	})
}

// BenchmarkReaders decompresses this test's own program.
func BenchmarkReaders(b *testing.B) {
	plain, err := os.ReadFile(os.Args[0])
	require.NoError(b, err)
	packed := pack(b, plain, gzip.DefaultCompression)
	for name, open := range map[string]func(io.Reader) (io.Reader, error){
		"gunzip":    func(r io.Reader) (io.Reader, error) { return gunzip.NewReader(r), nil }, //nolint:unparam // The others can fail.
		"klauspost": func(r io.Reader) (io.Reader, error) { return fastgzip.NewReader(r) },
		"standard":  func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(plain)))
			for b.Loop() {
				reader, err := open(bytes.NewReader(packed))
				require.NoError(b, err)
				_, err = io.Copy(io.Discard, reader)
				require.NoError(b, err)
			}
		})
	}
}
