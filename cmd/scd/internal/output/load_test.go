package output

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsBackEveryWord(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip(err)
	}
	words := []string{"plain", "", "it's $HOME; *", "é", "two\nlines", "\x1b[2J'\\1é"}
	line := ShellWords(words...)
	out, err := exec.CommandContext(t.Context(), bash, "-c", `printf '%s|' `+line).Output()
	if err != nil || string(out) != strings.Join(words, "|")+"|" || !isPrintable(line) {
		t.Errorf("%q gave %q, %v", line, out, err)
	}
}
