// Package capped keeps what another program prints, up to a limit.
package capped

// Buffer keeps the first Max bytes that are written to it. It takes the rest
// too, so that a program that writes them is not held up.
type Buffer struct {
	Max     int
	Bytes   []byte
	Dropped int64
}

func (b *Buffer) Write(part []byte) (int, error) {
	fits := min(len(part), b.Max-len(b.Bytes))
	b.Bytes = append(b.Bytes, part[:fits]...)
	b.Dropped += int64(len(part) - fits)
	return len(part), nil
}
