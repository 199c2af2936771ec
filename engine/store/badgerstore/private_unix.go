//go:build unix

package badgerstore

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// makePrivate turns a file's mapping, from a page on, into memory that no longer follows the file. Readers go on.
func makePrivate(file *os.File, mapped []byte, start int) error {
	pages := mapped[start:]
	_, err := unix.MmapPtr(int(file.Fd()), int64(start), unsafe.Pointer(&pages[0]), uintptr(len(pages)),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_FIXED)
	for at := 0; at < len(pages) && err == nil; at += os.Getpagesize() {
		atomic.AddUint32((*uint32)(unsafe.Pointer(&pages[at])), 0) // a write has the kernel copy the page
	}
	return err
}
