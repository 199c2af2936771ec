package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func newCorrect() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "correct DIMENSION KEY... COLUMN=VALUE... --from TIME",
		Short: "Make some columns hold other values for a span of time",
		Long: "Overrules every upsert and snapshot from --from up to --until, also those that arrive later.\n" +
			"Without --until, each column is corrected for as long as it kept the value that it had at --from.\n" +
			aboutValues,
		Example: "  scd correct products MUG price=3.99 --from 2025-02-03 --until 2025-02-10 --dry-run\n" +
			"  scd correct customers 452 credit_limit=750 --from 2025-01-10",
	}
	w, nulls := addWriteFlags(cmd), nullFlag(cmd)
	from := addTimeFlag(cmd, "from", "the start of the span")
	until := addTimeFlag(cmd, "until", "its end, which is not part of it (default: the end of the value's period)")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		if from.isNow && until.isNow {
			until = from // so that the empty span is refused
		}
		if from.time == nil {
			return usageError(cmd, errors.New("--from must be set"))
		}
		r, err := c.readRow(ctx, cmd, args, *nulls)
		if err != nil {
			return err
		}
		if len(r.cells) == 0 {
			return usageError(cmd, errNoValues)
		}
		correction := func(until *timestamppb.Timestamp, cells ...cell) *scdv1.Change {
			return r.fill(&scdv1.Change{Op: scdv1.Op_OP_CORRECT, Time: from.time, Until: until}, cells...)
		}
		if until.time != nil {
			return c.write(ctx, w, r, "corrected", correction(until.time, r.cells...))
		}
		periods, err := c.periodsOf(ctx, r, from.time)
		if err != nil {
			return err
		}
		if err := checkEnded(r, periods, from.time); err != nil {
			return err
		}
		var changes []*scdv1.Change
		for i, p := range periods {
			cmd.PrintErrf("%s is %s until %s, so its correction ends there\n",
				output.Text(r.cells[i].column.GetName()), output.Value(p.GetValue()), output.Time(p.GetValidTo()))
			changes = append(changes, correction(p.GetValidTo(), r.cells[i]))
		}
		return c.write(ctx, w, r, "corrected", changes...)
	})
}

// periodsOf returns, for each of a row's cells, the value that was received for its column at a time, with its period.
func (c *clientCommand) periodsOf(
	ctx context.Context, r *row, at *timestamppb.Timestamp,
) (periods []*scdv1.ColumnOrigin, _ error) {
	answer, err := c.dimensions.Explain(ctx,
		&scdv1.ExplainRequest{Dimension: r.definition.GetName(), Key: keyOf(r.key), AsOf: at, AsReceived: true})
	if err != nil {
		return nil, err
	}
	for _, cell := range r.cells {
		name := cell.column.GetName()
		i := slices.IndexFunc(answer.GetColumns(), func(o *scdv1.ColumnOrigin) bool { return o.GetColumn() == name })
		if i < 0 {
			return nil, fmt.Errorf("column %q has no value then, and so no period: give --until", name)
		}
		periods = append(periods, answer.GetColumns()[i])
	}
	return periods, nil
}

// checkEnded refuses to correct a period that is still open, and names the upsert that changes such a value.
func checkEnded(r *row, periods []*scdv1.ColumnOrigin, from *timestamppb.Timestamp) error {
	var names, values []string
	command := []string{"scd", "set", "--time", output.Time(from)}
	for i, c := range r.cells {
		if periods[i].GetValidTo() != nil {
			continue
		}
		names = append(names, output.Text(c.column.GetName()))
		if len(c.words) > 1 { // a flag
			command = append(command, c.words...)
		} else {
			values = append(values, c.words...)
		}
	}
	if len(names) == 0 {
		return nil
	}
	arguments := slices.Concat([]string{r.definition.GetName()}, r.key, values)
	if slices.ContainsFunc(arguments, func(a string) bool { return strings.HasPrefix(a, "-") }) ||
		strings.Contains(strings.Join(r.key, ""), "=") {
		command = append(command, "--")
	}
	return fmt.Errorf("nothing was written, because the period of %s at %s is still open, and a correction needs an end\n"+
		"to set it from then until the next change or snapshot that sets it: %s\n"+
		"to overrule those too, give --until, such as --until now",
		strings.Join(names, " and "), output.Time(from), output.ShellWords(slices.Concat(command, arguments)...))
}
