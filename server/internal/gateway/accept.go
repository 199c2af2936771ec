package gateway

import (
	"net/http"
	"strings"

	"github.com/munnerz/goautoneg"
)

// The forms that an answer of rows can take.
const (
	jsonType  = "application/json"
	csvType   = "text/csv"
	arrowType = "application/vnd.apache.arrow.stream"
)

// preferredType returns the form that the Accept header prefers. A route that lacks that form answers in JSON.
func preferredType(header http.Header) string {
	return goautoneg.Negotiate(strings.Join(header.Values("Accept"), ","), []string{jsonType, csvType, arrowType})
}
