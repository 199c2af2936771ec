package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
)

func newApply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE...",
		Short: "Create dimensions from definitions in YAML or JSON",
		Long: "Creates the dimensions that the files define. A file holds one definition, a list, or several\n" +
			"YAML documents; - is standard input. All are checked before any is created, and repeating changes nothing.",
		Example: "  scd apply examples/suppliers.yaml",
		Args:    args(cobra.MinimumNArgs(1)),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "check the definitions and create nothing")
	return asClient(cmd, func(ctx context.Context, c *client, files []string) error {
		definitions, err := c.readAll(files)
		if err != nil {
			return err
		}
		answers, err := c.applyAll(ctx, definitions, true)
		if err == nil && !*dryRun {
			answers, err = c.applyAll(ctx, definitions, false)
		}
		if err != nil {
			return err
		}
		return c.printApplied(answers, *dryRun)
	})
}

func (c *client) readAll(files []string) (all []definition, err error) {
	for _, file := range files {
		var text []byte
		if file == "-" {
			text, err = io.ReadAll(c.in)
		} else {
			text, err = os.ReadFile(file)
		}
		if err != nil {
			return nil, err
		}
		some, err := parseDefinitions(file, text)
		if err != nil {
			return nil, err
		}
		for _, d := range some {
			if i := slices.IndexFunc(all, func(other definition) bool { return other.GetName() == d.GetName() }); i >= 0 {
				return nil, fmt.Errorf("%s: dimension %s is already defined at %s", d.place, d.GetName(), all[i].place)
			}
			all = append(all, d)
		}
	}
	// The server can only check each against those that exist.
	for _, d := range all {
		if slices.ContainsFunc(all, func(other definition) bool { return other.GetName()+schema.HistorySuffix == d.GetName() }) {
			return nil, fmt.Errorf("%s: %s is also the name of another dimension's history table", d.place, d.GetName())
		}
	}
	return all, nil
}

func (c *client) applyAll(ctx context.Context, definitions []definition, dryRun bool) (answers []*scdv1.ApplyDimensionResponse, err error) {
	for _, d := range definitions {
		answer, err := c.dimensions.ApplyDimension(ctx, &scdv1.ApplyDimensionRequest{Dimension: d.GetName(), Definition: d.Definition, DryRun: dryRun})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.place, err)
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

func (c *client) printApplied(answers []*scdv1.ApplyDimensionResponse, dryRun bool) error {
	if c.json {
		b := []byte(`{"dimensions":[`)
		for _, answer := range answers {
			b = append(append(b, apijson.Marshal(answer)...), ',')
		}
		_, err := c.out.Write(append(b[:len(b)-1], "]}\n"...))
		return err
	}
	var rows [][]string
	for _, answer := range answers {
		outcome := "unchanged"
		if answer.GetCreated() && dryRun {
			outcome = "would be created"
		} else if answer.GetCreated() {
			outcome = "created"
		}
		rows = append(rows, []string{answer.GetDefinition().GetName(), outcome})
	}
	return printTable(c.out, rows)
}
