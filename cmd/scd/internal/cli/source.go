package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func newSource() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "source",
		Short:   "Check and run the sources that read a database",
		Example: "  scd source check --config scd.yaml\n  scd source run accounts",
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newSourceCheck(), newSourceRun(), newDropSlot())
	return cmd
}

func newSourceRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run NAME",
		Short: "Run a scheduled query now, or copy the tables of a log again",
		Long: "Returns when the rows are stored. A run that is under way ends first.\n" +
			"scd status shows the sources' names.",
		Example: "  scd source run accounts && scd sync accounts",
	}
	request := &scdv1.RunSourceRequest{}
	cmd.Flags().BoolVar(&request.Force, "force", false,
		"run a query in full, even if that deletes most rows; for a log, skip the changes that are left in it")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Source = args[0]
		answer, err := c.replication.RunSource(ctx, request)
		if err != nil {
			return err
		}
		return c.print(answer, output.SourceRun(args[0], answer.GetRun()))
	})
}

// withSources makes a command that needs only a config file. work returns its result for JSON and as text, which is
// printed even if it also returns an error.
func withSources(
	cmd *cobra.Command, work func(context.Context, []config.Source) (result any, text string, _ error),
) *cobra.Command {
	file := cmd.Flags().String("config", "", "the server's config `file`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *file == "" {
			return usageError(cmd, errors.New("--config must be set"))
		} else if slices.Contains(args, "") {
			return usageError(cmd, errors.New("NAME is empty"))
		}
		sources, err := config.ReadSources(*file, strings.Join(args, ""))
		if err != nil {
			return err
		}
		result, text, failure := work(cmd.Context(), sources)
		if *asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(result)
		} else {
			_, err = fmt.Fprint(cmd.OutOrStdout(), text)
		}
		return errors.Join(failure, err)
	}
	return cmd
}

func newSourceCheck() *cobra.Command {
	return withSources(&cobra.Command{
		Use:   "check [NAME] --config FILE",
		Short: "Try the sign-in, the settings and the grants of a source, or of all",
		Long: "Names each setting or grant that is missing, with the SQL that mends it, and then exits with 1.\n" +
			"It changes nothing, and needs no server.",
		Example: "  scd source check --config scd.yaml",
	}, func(ctx context.Context, sources []config.Source) (_ any, _ string, err error) {
		var all []output.SourceCheck
		var failing []string
		for _, s := range sources {
			checked := checkSource(ctx, s)
			if checked.Fails() {
				failing = append(failing, s.Name)
			}
			all = append(all, checked)
		}
		if len(failing) > 0 {
			err = fmt.Errorf("reading %s would fail", strings.Join(failing, ", "))
		}
		return map[string]any{"sources": all}, output.SourceChecks(all), err
	})
}

func checkSource(ctx context.Context, s config.Source) output.SourceCheck {
	checked := output.SourceCheck{Name: s.Name, Problems: []output.Problem{}}
	problems, err := s.Check(ctx)
	for _, p := range problems {
		checked.Problems = append(checked.Problems, output.Problem(p))
	}
	if err != nil {
		checked.Problems = append(checked.Problems, output.Problem{Cause: err.Error()})
	}
	return checked
}

func newDropSlot() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drop-slot NAME --config FILE",
		Short: "Remove a source's replication slot and publication from PostgreSQL",
		Long: "A slot makes PostgreSQL keep its log, so remove that of a source which you no longer run.\n" +
			"First stop the server, and afterwards take the source out of its config file. The dimensions stay.",
		Example: "  scd source drop-slot shop --config scd.yaml",
	}
	slot := cmd.Flags().String("slot", "", "the slot's `name`, if the source has one for each of several stores")
	return withSources(cmd, func(ctx context.Context, sources []config.Source) (_ any, text string, err error) {
		var dropped []string
		if s := sources[0]; s.DropSlot == nil {
			err = fmt.Errorf("%s is a query, which has no slot", s.Name)
		} else {
			dropped, err = s.DropSlot(ctx, *slot)
		}
		for _, object := range dropped {
			text += "dropped " + output.Text(object) + "\n"
		}
		if len(dropped) == 0 && err == nil {
			text = "there is nothing to drop\n"
		}
		return map[string]any{"dropped": append([]string{}, dropped...)}, text, err
	})
}
