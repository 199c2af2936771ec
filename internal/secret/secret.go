// Package secret reads the passwords and tokens that settings name files for.
package secret

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// Read returns the text of the file that a setting names, without the space around it. It returns nothing if
// the setting names no file. Its errors leave out the path, which may be a secret that was set in its place.
func Read(setting, file string) (string, error) {
	if file == "" {
		return "", nil
	}
	content, err := os.ReadFile(file)
	if err != nil {
		// It is not wrapped, so that no caller takes it for a missing object of its own.
		return "", fmt.Errorf("%s cannot be read: %s", setting, errors.Unwrap(err).Error())
	}
	text := strings.TrimSpace(string(content))
	if text == "" {
		return "", fmt.Errorf("%s is empty", setting)
	}
	return text, nil
}
