package output

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/internal/ingest/infer"
	"github.com/scd/scd/internal/ingest/load"
	"github.com/scd/scd/internal/quote"
)

// RevertCommand returns the command line that takes a load back.
func RevertCommand(dimension string, r *load.Result) string {
	return ShellWords("scd", "revert", dimension, "--tag", r.Tag)
}

var shellSafe = regexp.MustCompile(`^[\w./:=,+-]+$`)

// ShellWords joins words, quoting those that a shell would split or expand. A word that could drive the terminal gets
// the quotes that take escapes.
func ShellWords(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !isPrintable(word) {
			quoted[i] = "$'" + shellEscapes(word) + "'"
		} else if !shellSafe.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func shellEscapes(word string) string {
	var b strings.Builder
	for _, c := range []byte(word) {
		if c < ' ' || c > '~' || c == '\'' || c == '\\' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

// Loaded describes what a load did, or would do.
func Loaded(dimension string, r *load.Result, dryRun bool) string {
	verb := "loaded"
	if dryRun {
		verb = "would be loaded"
	}
	text := fmt.Sprintf("%s in %s: %d %s, %d rejected",
		Count(r.Rows, "row"), Count(r.Files, "file"), r.Loaded, verb, r.Rejected)
	if r.Skipped > 0 {
		text += fmt.Sprintf(", %d with no change in them", r.Skipped)
	}
	text += "\n" + AddedColumns(r, dryRun)
	if dryRun {
		return text + describeDeletes(r)
	}
	if r.Batches == 0 {
		return text
	}
	if r.Snapshots > 0 {
		text += fmt.Sprintf("%s: %d inserted, %d updated, %d unchanged, %d deleted\n",
			Count(r.Snapshots, "snapshot"), r.Inserted, r.Updated, r.Unchanged, r.Deleted)
	}
	if r.Late+r.Duplicates+r.Conflicts+r.Suppressed > 0 {
		text += fmt.Sprintf("%d late, %d duplicates, %d conflicts, %d suppressed\n",
			r.Late, r.Duplicates, r.Conflicts, r.Suppressed)
	}
	if r.Scheduled > 0 {
		text += fmt.Sprintf("%d scheduled, to become current when the time comes\n", r.Scheduled)
	}
	if r.Suppressed > 0 {
		text += "suppressed rows are of erased keys, and have no time of their own after the erasure\n"
	}
	text += describeOverruled(r)
	if r.Repeated > 0 {
		text += fmt.Sprintf("an earlier run had loaded %d of the %s\n", r.Repeated, Count(r.Batches, "batch"))
	}
	return text + "to take it back: " + RevertCommand(dimension, r) + "\n"
}

// AddedColumns has a line for each column that a load added, or would add.
func AddedColumns(r *load.Result, dryRun bool) (text string) {
	verb := "added"
	if dryRun {
		verb = "would add"
	}
	for _, c := range r.AddedColumns {
		text += fmt.Sprintf("%s column %s, %s", verb, quote.Text(c.Name), c.Type)
		if c.Remark != "" {
			text += " (" + c.Remark + ")"
		}
		text += "\n"
	}
	return text
}

func describeOverruled(r *load.Result) string {
	if r.Overruled == 0 {
		return ""
	}
	text := "left out " + Count(r.Overruled, "change") + " that a later batch has corrected"
	if keys := strings.Join(r.OverruledKeys, ", "); keys != "" && r.Overruled > uint64(len(r.OverruledKeys)) {
		text += ", such as " + keys
	} else if keys != "" {
		text += ": " + keys
	}
	return text + "; --override-corrections applies the file as it is\n"
}

// describeDeletes is for a dry run.
func describeDeletes(r *load.Result) string {
	if r.Snapshots == 0 {
		return ""
	}
	text := fmt.Sprintf("%s: %d would be inserted, %d deleted\n",
		Count(r.Snapshots, "snapshot"), r.Inserted, r.Deleted)
	for _, d := range r.WouldDelete {
		text += fmt.Sprintf("%s would delete %s: %s\n", d.File, Count(d.Rows, "row"), d)
	}
	return text
}

// Rejects lists the rows that a load left out, and the files that hold them.
func Rejects(r *load.Result) string {
	lines := r.Faults
	if more := r.Rejected - len(r.Faults); more > 0 {
		lines = append(lines, fmt.Sprint("and ", more, " more"))
	}
	for _, f := range r.RejectFiles {
		line := "the rejects are in " + f.Path + ": fix them, and load that file with the same flags"
		if len(f.Flags) > 0 {
			line += " and " + ShellWords(f.Flags...)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// Proposal writes an inferred definition as YAML, with its remarks as comments.
func Proposal(w io.Writer, p *infer.Proposal) error {
	text := func(values ...string) (nodes []*yaml.Node) {
		for _, v := range values {
			nodes = append(nodes, &yaml.Node{})
			nodes[len(nodes)-1].SetString(v)
		}
		return nodes
	}
	d, columns := p.Definition, &yaml.Node{Kind: yaml.SequenceNode}
	for _, c := range d.GetColumns() {
		columns.Content = append(columns.Content, &yaml.Node{
			Kind: yaml.MappingNode, Style: yaml.FlowStyle, Content: text("name", c.GetName(), "type", c.GetType()),
			LineComment: p.Remarks[c.GetName()],
		})
	}
	key := &yaml.Node{
		Kind: yaml.SequenceNode, Style: yaml.FlowStyle, Content: text(d.GetKey()...), LineComment: p.KeyRemark,
	}
	root := &yaml.Node{
		Kind: yaml.MappingNode, Content: append(text("name", d.GetName(), "key"), key, text("columns")[0], columns),
	}
	for _, setting := range [][]string{
		{"hard_deletes", apijson.EnumName(d.GetHardDeletes())}, {"order", apijson.EnumName(d.GetOrder())},
	} {
		if setting[1] != "" {
			root.Content = append(root.Content, text(setting...)...)
		}
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	return encoder.Encode(root)
}
