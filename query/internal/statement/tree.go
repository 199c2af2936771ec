package statement

import (
	"encoding/json"
	"strings"
)

// A node is an object in DuckDB's parse tree, with the members that matter here.
type node struct {
	// under is the name of the member that holds the node, or the list that it is in.
	under string
	// class is set for an expression.
	class, kind, alias string
	// path is the node's name with its qualifiers. For a table function it is that of the function.
	path []string
	// start is the node's offset in the text, or -1.
	start int
	// key names a common table expression, or a parameter.
	key      string
	hasQuery bool
}

// walk calls visit with each object of a parse tree in JSON, the inner ones first. It holds only one branch at a time.
func walk(tree string, visit func(*node) error) error {
	w := walker{json.NewDecoder(strings.NewReader(tree)), visit}
	return w.value("", &node{})
}

type walker struct {
	*json.Decoder
	visit func(*node) error
}

// value reads one of the members of parent.
func (w walker) value(name string, parent *node) error {
	token, err := w.Token()
	switch token {
	case json.Delim('{'):
		return w.object(name, parent)
	case json.Delim('['):
		for err == nil && w.More() {
			err = w.value(name, parent)
		}
		if err == nil {
			_, err = w.Token()
		}
	default:
		parent.set(name, token)
	}
	return err
}

func (w walker) object(name string, parent *node) error {
	n := &node{under: name, start: -1}
	for w.More() {
		member, err := w.Token()
		if err == nil {
			err = w.value(member.(string), n)
		}
		if err != nil {
			return err
		}
	}
	if _, err := w.Token(); err != nil {
		return err
	}
	switch name {
	case "qualified_name", "function":
		parent.path = n.path
	case "query":
		parent.hasQuery = true
	}
	return w.visit(n)
}

func (n *node) set(member string, value json.Token) {
	text, _ := value.(string)
	switch member {
	case "class":
		n.class = text
	case "type":
		n.kind = text
	case "alias":
		n.alias = text
	case "key", "identifier":
		n.key = text
	case "path", "column_names":
		n.path = append(n.path, text)
	case "query_location":
		if offset, ok := value.(float64); ok && offset < MaxBytes*2 {
			n.start = int(offset)
		}
	}
}
