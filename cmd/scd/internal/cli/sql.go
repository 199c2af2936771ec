package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/export"
	"github.com/scd/scd/internal/rpcstatus"
	"github.com/scd/scd/query/sqltext"
)

const tableFormat = "table"

var sqlFormats = slices.Concat([]string{tableFormat}, outputFormats)

func newSQL() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sql [STATEMENT]",
		Short: "Run a query over current rows, history or any past moment",
		Long: "Runs one read-only statement in DuckDB's dialect. Without STATEMENT or --file it reads standard input.\n" +
			"For each dimension NAME there are the tables NAME and NAME_history, and the table function NAME_as_of(TIME).",
		Example: "  scd sql 'SELECT region, sum(credit_limit) FROM customers GROUP BY region' --as-of 2025-03-01\n" +
			"  scd sql 'SELECT * FROM customers_history WHERE email = $1' --param billing@example.com\n" +
			"  scd sql --file report.sql -o report.parquet\n  scd sql 'SHOW TABLES'",
	}
	var to export.Output
	f := cmd.Flags()
	file := f.StringP("file", "f", "", "the `file` that holds the statement")
	encoding := f.String("encoding", "",
		"the `name` of that file's encoding (default: UTF-8, or as its byte order mark says)")
	params := f.StringArray("param", nil, "the `value` of $1 or the first ?; repeat the flag for the next")
	maxRows := f.Uint64("max-rows", 0, "end the result after this `number` of rows (default: no limit)")
	asOf := addTimeFlag(cmd, "as-of", "a dimension's bare name means its rows at this time (default: the current rows)")
	knownAt := knownAtFlag(cmd)
	outputFlags(cmd, &to, "format", "csv; on standard output, table")
	f.Lookup("format").Usage = tableFormat + ", " + f.Lookup("format").Usage
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) (err error) {
		request := &scdv1.QueryRequest{Params: keyOf(*params), AsOf: asOf.time, KnownAt: knownAt.time, MaxRows: *maxRows}
		in, _ := c.in.(*os.File)
		switch {
		case to.Format != "" && !slices.Contains(sqlFormats, to.Format):
			return usageError(cmd, fmt.Errorf("--format %q is not one of %s", to.Format, strings.Join(sqlFormats, ", ")))
		case len(args) > 0 && *file != "":
			return usageError(cmd, errors.New("give only one of STATEMENT and --file"))
		case len(args) == 0 && *file == "" && output.IsTerminal(in):
			return usageError(cmd, errors.New("STATEMENT is missing"))
		case len(args) > 0 && args[0] != "-":
			request.Sql = args[0]
		default:
			request.Sql, err = c.readStatement(cmp.Or(*file, "-"), *encoding)
		}
		if err := cmp.Or(err, c.resolveOutput(&to)); err != nil {
			return err
		}
		if !utf8.ValidString(request.GetSql() + " " + strings.Join(*params, " ")) {
			return errors.New("the statement or a --param is not UTF-8")
		}
		write := export.Query
		if to.Format == tableFormat || (to.Format == "" && to.Path == "") {
			write = writeTable
		}
		result, err := write(ctx, c.queries, request, &to)
		if offset := sqltext.Offset(request.GetSql(), rpcstatus.Position(status.Convert(err))); offset >= 0 {
			return fmt.Errorf("%w\n%s", err, output.Caret(request.GetSql(), offset))
		} else if err != nil {
			return err
		}
		if result.Truncated {
			cmd.PrintErrf("the result has more than %s: --max-rows left the rest out\n", output.Count(result.Rows, "row"))
		}
		if to.Path == "" {
			return nil
		}
		return c.print(result, fmt.Sprintf("wrote %s to %s\n", output.Count(result.Rows, "row"), to.Path))
	})
}

// maxStatementBytes is far above the server's limit. It keeps a file of data, given by mistake, out of memory.
const maxStatementBytes = 4 << 20

// readStatement takes - for standard input.
func (c *clientCommand) readStatement(name, encoding string) (string, error) {
	in := c.in
	if name == "-" {
		name = "standard input"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return "", err
		}
		defer file.Close()
		in = file
	}
	decoded, err := tabular.Decode(bufio.NewReader(in), encoding)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(decoded, maxStatementBytes+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("%s: %w", name, err)
	case len(text) > maxStatementBytes:
		return "", fmt.Errorf("%s has over %d MiB, which is too long for a statement", name, maxStatementBytes>>20)
	case slices.Contains(text, 0):
		return "", fmt.Errorf("%s has a NUL character: if it is UTF-16, give --encoding utf-16le or utf-16be", name)
	}
	return string(text), nil
}

// writeTable is export.Query for a table.
func writeTable(
	ctx context.Context, client scdv1.QueryServiceClient, request *scdv1.QueryRequest, to *export.Output,
) (result export.QueryResult, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, first, err := export.FirstPage(client.Query(ctx, request))
	if err != nil {
		return result, err
	}
	var table output.QueryTable
	err = to.Write(func(w io.Writer) error {
		return export.EachPage(stream, first, func(page *scdv1.QueryResponse) error {
			result.Count(page)
			return table.Print(w, page)
		})
	})
	return result, err
}
