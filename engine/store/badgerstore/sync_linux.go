package badgerstore

import (
	"os"
	"syscall"
)

// syncData leaves out the file's times, whose update would take a second write.
func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }
