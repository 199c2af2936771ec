package postgres

import "slices"

// A shape shows the commands that change a table's values and leave no row in the log.
type shape struct {
	// Columns is a hash of their names, their types and the labels of their enums.
	// Settings is one of the key, and of the table's settings in the config.
	Columns  string `json:"columns"`
	Settings string `json:"settings"`
	// Versions changes with any command on a column, and File with any that rewrites the table.
	Versions string `json:"versions"`
	File     uint32 `json:"file"`
	// Partitions has the file of each. empty has those that have never had a row.
	Partitions []uint32 `json:"partitions,omitempty"`
	empty      []uint32
}

// hidesChangesSince reports whether the table may have values that the log since an earlier shape lacks.
func (s *shape) hidesChangesSince(earlier *shape) bool {
	isGone := func(file uint32) bool { _, found := slices.BinarySearch(s.Partitions, file); return !found }
	isAttached := func(file uint32) bool {
		_, found := slices.BinarySearch(earlier.Partitions, file)
		return !found && !slices.Contains(s.empty, file)
	}
	return s.Columns != earlier.Columns || s.Settings != earlier.Settings ||
		(s.Versions != earlier.Versions && s.File != earlier.File) || // as after ALTER COLUMN … USING
		slices.ContainsFunc(earlier.Partitions, isGone) || slices.ContainsFunc(s.Partitions, isAttached)
}

func (s *shape) equals(other *shape) bool {
	return s.Versions == other.Versions && s.File == other.File && slices.Equal(s.Partitions, other.Partitions)
}
