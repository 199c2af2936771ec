package cli

import (
	"bufio"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/cmd/scd/internal/output"
	"github.com/scd/scd/internal/apijson"
)

// A page is one answer of a call that lists items.
type page[T proto.Message] struct {
	items   []T
	columns []string
	next    string // the next page's token, or "" on the last page
}

// printPages prints pages as they arrive: a table for each, or with --json one object that has all the items in a list
// of the given name.
func printPages[T proto.Message](
	c *clientCommand, name string, table func([]T, []string) output.Table, fetch func(token string) (page[T], error),
) error {
	w := bufio.NewWriter(c.out) // Flush reports any error
	separator := `{"` + name + `":[`
	for token, anyItems := "", false; ; {
		p, err := fetch(token)
		if err != nil {
			return err
		}
		token, anyItems = p.next, anyItems || len(p.items) > 0
		if c.json {
			for _, item := range p.items {
				fmt.Fprintf(w, "%s\n%s", separator, apijson.MarshalPart(item, p.columns))
				separator = ","
			}
			if token == "" {
				fmt.Fprint(w, strings.TrimPrefix(separator, ","), "\n]}\n")
			}
		} else if len(p.items) > 0 || (token == "" && !anyItems) { // a header alone says that there are none
			fmt.Fprint(w, table(p.items, p.columns))
		}
		if err := w.Flush(); err != nil || token == "" {
			return err
		}
	}
}
