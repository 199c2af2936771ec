// Package cli defines the commands of scd: their flags, their help, and the advice that is added to their errors.
package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/config"
)

// partlyDone ends a command that did its work and left some rows out.
type partlyDone struct{ error }

// ExitCode returns the exit code for an error of Execute.
func ExitCode(err error) int {
	if _, partly := errors.AsType[partlyDone](err); partly {
		return 2
	}
	return 1
}

// Execute runs the command line, and has an error say what to do next.
func Execute(ctx context.Context, root *cobra.Command) error {
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return nil
	}
	// Cobra has no type for this error.
	var name string
	if _, other := fmt.Sscanf(err.Error(), "unknown command %q", &name); other == nil {
		return unknownCommand(root, name)
	}
	if cmd.Name() == "serve" || cmd.Name() == "demo" {
		return adviseOnStart(err)
	}
	return err
}

// NewRoot returns the command scd, with all its subcommands.
func NewRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "scd",
		Short: "Slowly changing dimensions as a service",
		Long: "scd keeps current rows and their history from changes that arrive late, repeated and in any order.\n" +
			"Every flag of a command can also be set by a variable: --log-level by SCD_LOG_LEVEL.",
		Example: "  scd demo\n  scd history customers 452    # in another terminal\n" +
			"  scd load stores stores.csv --create --time-column changed\n  scd get stores 1 --as-of 2025-02-15",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.HasParent() { // SCD_VERSION is more likely an installer's than ours
				return nil
			}
			return config.ReadEnvironment(cmd.Flags())
		},
	}
	version := root.Flags().Bool("version", false, "the same as scd version")
	asJSON := root.Flags().Bool("json", false, "with --version, print JSON")
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if *version {
			return printVersion(cmd.OutOrStdout(), *asJSON)
		}
		return cmd.Help()
	}
	root.SetFlagErrorFunc(usageError)

	addGroup(root, "Run the service:", newDemo(), newServe())
	addGroup(root, "Define:", newApply(), newInfer(), newList(), newDescribe(), newRefresh(), newDrop())
	addGroup(root, "Write:", newLoad(), newSet(), newDelete(), newSource())
	addGroup(root, "Read:", newSQL(), newGet(), newHistory(), newDiff(), newWatch(), newEnrich(), newExport())
	addGroup(root, "Question and repair:",
		newExplain(), newChanges(), newBatches(), newCorrect(), newRevert(), newErase())
	addGroup(root, "Replicate:", newSync(), newStatus(), newSuspend(), newResume(), newVerify(), newSnowflake())
	addGroup(root, "Operate:", newCheck(), newBackup(), newRestore(), newToken())
	addGroup(root, "About scd:", newVersion(), newCompletion())
	for _, cmd := range commandsBelow(root)[1:] {
		cmd.Args = checkArguments
	}
	root.SetHelpCommandGroupID("About scd:")
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Short, help.Example = "Show a command's flags and examples", "  scd help load"
	for _, cmd := range commandsBelow(root) {
		addCompletion(cmd)
	}
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// commandsBelow returns cmd, and then every command under it.
func commandsBelow(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, below := range cmd.Commands() {
		all = append(all, commandsBelow(below)...)
	}
	return all
}
