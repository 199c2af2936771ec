//go:build !linux

package pgtest

import (
	"os"
	"syscall"
)

const nobody = 0

func attributes() *syscall.SysProcAttr { return nil }

// killChildren leaves them to notice that their parent has died.
func killChildren(*os.Process) {}
