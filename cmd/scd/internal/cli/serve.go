package cli

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/cmd/scd/internal/serve"
	"github.com/scd/scd/query"
)

func newServe() *cobra.Command {
	c := &config.Config{}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service",
		Example: "  scd serve --data ./scd-data --parquet ./tables\n  scd serve --iceberg ./lake\n" +
			"  scd serve --config scd.yaml\n  scd serve --store mongodb://localhost:27017/scd",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.Load(cmd.Flags()); err != nil {
				return err
			}
			return serve.Run(cmd.Context(), c, cmd.ErrOrStderr(), nil)
		},
	}
	c.Bind(cmd.Flags(), "scd-data")
	return cmd
}

func newDemo() *cobra.Command {
	c := &config.Config{}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run the service with example data",
		Long: "Runs the service with two example dimensions and a derived one, replicating to Parquet.\n" +
			"Without --data, everything is in a temporary folder that goes when it stops.",
		Example: "  scd demo\n  scd demo --data ./demo-data --grpc 127.0.0.1:7071 --http 127.0.0.1:7081",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.Load(cmd.Flags()); err != nil {
				return err
			}
			if c.Data == "" {
				dir, err := os.MkdirTemp("", "scd-demo-")
				if err != nil {
					return err
				}
				defer os.RemoveAll(dir)
				c.Data = dir
			}
			c.PostgresIfFree = demoPostgres
			c.Parquet.Dir = cmp.Or(c.Parquet.Dir, filepath.Join(c.Data, "parquet"))
			return serve.Run(cmd.Context(), c, cmd.ErrOrStderr(), func(s *serve.Service) error {
				if err := s.LoadExamples(cmd.Context(), c); err != nil {
					return err
				}
				_, err := fmt.Fprintf(cmd.OutOrStdout(), welcome, s.HTTP.Addr(), s.GRPC.Addr(), c.Parquet.Dir,
					sqlAdvice(s))
				return err
			})
		},
	}
	c.Bind(cmd.Flags(), "")
	return cmd
}

const demoPostgres = "127.0.0.1:7432"

// sqlAdvice returns the welcome's lines about what a build without SQL lacks.
func sqlAdvice(s *serve.Service) string {
	if query.Available() != nil {
		return ""
	}
	return fmt.Sprintf("  # The history of a query: regions is derived from customers, and follows that late update\n"+
		"  scd history regions EU --server %s\n\n", s.GRPC.Addr()) + psqlAdvice(s.Postgres)
}

// psqlAdvice returns the welcome's lines about the PostgreSQL protocol, whose listener may be nil.
func psqlAdvice(listener net.Listener) string {
	if listener == nil {
		return "The PostgreSQL protocol is off, because " + demoPostgres + " is taken: choose another with --postgres.\n"
	}
	return fmt.Sprintf("  # SQL from psql, or from a PostgreSQL driver\n"+
		"  psql postgresql://%s/scd -c 'SELECT * FROM customers_history'\n\n", listener.Addr())
}

const welcome = `
scd is serving the example dimensions customers and products. See one customer's history in the console:

  http://%[1]s/#/customers/history?key=452

Or, in another terminal:

  # A row now, and as it was in February
  curl '%[1]s/v1/dimensions/customers/row?key=452'
  curl '%[1]s/v1/dimensions/customers/row?key=452&as_of=2025-02-15'

  # A partial update that arrives late, and the history that it splits
  curl %[1]s/v1/dimensions/customers:upsert -d '{"changes": [{"time": "2025-02-01", ` +
	`"values": {"customer_id": 452, "credit_limit": 750}}]}'
  curl '%[1]s/v1/dimensions/customers/history?key=452'

  # The same as a table (from a checkout: go run ./cmd/scd history ...)
  scd history customers 452 --server %[2]s

  # Any other question, in SQL
  scd sql "SELECT region, sum(credit_limit) FROM customers_as_of('2025-03-01') GROUP BY region" --server %[2]s

%[4]sThe tables are kept in step as Parquet files in %[3]s
Press Ctrl-C to stop.

`
