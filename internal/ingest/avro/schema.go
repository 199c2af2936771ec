// Package avro turns Avro's binary encoding into the JSON that Kafka Connect's converter would have written, with
// Connect's schema beside it. The decoders of plain JSON and of Debezium's events then read Avro too.
//
// A row's columns keep Connect's form, because how they are read depends on the dimension's types. Anything inside a
// column is written as people read it. For example, the decimal 12.34 and the date 1970-01-03 give
//
//	{"price": "BNI=", "born": 2, "offer": {"price": 12.34, "until": "1970-01-03"}}
//
// The library parses the schemas. It does not decode the values, because its results do not say which branch of a union
// was written, and a few bytes can make it allocate without a bound.
package avro

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/avro"

	"github.com/scd/scd/internal/ingest/debezium"
)

// A Schema is a writer's schema. It is not safe for concurrent use.
type Schema struct{ root *node }

// A node is one type of a schema. Named types are shared, so nodes may form cycles.
type node struct {
	// kind is a primitive's name, or record, enum, fixed, array, map or union.
	kind string
	// logical is set for a logical type that Connect lacks: uuid, duration or big-decimal.
	logical string
	// connect is the type as Connect has it.
	connect debezium.Field
	// hasDefault is set if Connect has given the type a default.
	hasDefault bool
	size       int
	// children are a union's branches, or the one type of an array's or a map's items.
	children []*node
	// symbols are JSON strings.
	symbols [][]byte
	fields  []field
	// row is a record's schema as a row.
	row *debezium.Schema
}

type field struct {
	*node
	name string
	// quoted is the name as a JSON string.
	quoted  []byte
	aliases []string
	// fallback is the default, as the schema's JSON has it.
	fallback any
}

// Registries accept schemas that the library refuses: with a default that does not fit its type, or a decimal with a
// negative scale. Neither keeps a value from being read. So these attributes are renamed, and pass as properties.
var unchecked = regexp.MustCompile(`"(default|logicalType)"\s*:`)

const (
	defaultProperty = "unchecked.default"
	logicalProperty = "unchecked.logicalType"
)

// Parse reads the last of texts. Those before it are the schemas that it refers to, each after its own references.
// ofDebezium says that Connect's Timestamp is a local time, as Debezium uses it.
func Parse(texts []string, ofDebezium bool) (*Schema, error) {
	var cache avro.SchemaCache
	var parsed *avro.Schema
	for _, text := range texts {
		var err error
		parsed, err = cache.Parse(unchecked.ReplaceAllString(text, `"unchecked.$1":`), avro.WithLaxNames(nil))
		if err != nil {
			return nil, err
		}
	}
	c := &compiler{named: map[string]*node{}, ofDebezium: ofDebezium}
	root := c.compile(parsed.Root(), "")
	for _, n := range c.named {
		n.row = n.asRow()
	}
	return &Schema{root}, c.err
}

type compiler struct {
	named      map[string]*node
	ofDebezium bool
	err        error
}

// connectTypes has Connect's name for each of Avro's types.
var connectTypes = map[string]string{
	"null": "string", "boolean": "boolean", "int": "int32", "long": "int64", "float": "float", "double": "double",
	"bytes": "bytes", "string": "string", "fixed": "bytes", "enum": "string", "array": "array", "map": "map",
	"record": "struct", "error": "struct", "union": "struct",
}

func (c *compiler) compile(s *avro.SchemaNode, namespace string) *node {
	if connectTypes[s.Type] == "" {
		n := cmp.Or(c.named[namespace+"."+s.Type], c.named[s.Type], c.named["."+s.Type])
		if n == nil {
			c.err = fmt.Errorf("the type %s is used before it is defined", s.Type)
			return &node{}
		}
		return n
	}
	n := &node{kind: strings.Replace(s.Type, "error", "record", 1), size: s.Size}
	n.connect.Type = connectTypes[s.Type]
	if n.kind == "record" || n.kind == "enum" || n.kind == "fixed" {
		name := s.Namespace + "." + s.Name
		if strings.Contains(s.Name, ".") {
			name = s.Name
		}
		c.named[name], namespace = n, name[:strings.LastIndexByte(name, '.')]
	}
	switch n.kind {
	case "record":
		for _, f := range s.Fields {
			n.fields = append(n.fields,
				field{c.compile(&f.Type, namespace), f.Name, quoted(f.Name), f.Aliases, f.Props[defaultProperty]})
		}
	case "enum":
		for _, symbol := range s.Symbols {
			n.symbols = append(n.symbols, quoted(symbol))
		}
	case "array":
		n.children = []*node{c.compile(s.Items, namespace)}
	case "map":
		n.children = []*node{c.compile(s.Values, namespace)}
	case "union":
		for _, branch := range s.Branches {
			n.children = append(n.children, c.compile(&branch, namespace))
		}
	}
	c.annotate(n, s.Props)
	return n
}

func quoted(text string) []byte {
	b, _ := jsontext.AppendQuote(nil, text) // it has come from JSON
	return b
}

// logicalTypes has Connect's name for each of Avro's logical types, by what it annotates. On another type, a logical
// type means nothing.
var logicalTypes = map[[2]string]string{
	{"bytes", "decimal"}: "Decimal", {"fixed", "decimal"}: "Decimal",
	{"int", "date"}: "Date", {"int", "time-millis"}: "Time", {"long", "time-micros"}: "MicroTime",
	{"long", "timestamp-millis"}: "Timestamp", {"long", "local-timestamp-millis"}: "Timestamp",
	{"long", "timestamp-micros"}: "MicroTimestamp", {"long", "local-timestamp-micros"}: "MicroTimestamp",
	{"long", "timestamp-nanos"}: "NanoTimestamp", {"long", "local-timestamp-nanos"}: "NanoTimestamp",
}

var connectName = regexp.MustCompile(`^(?:io\.debezium\.(?:time|data)|org\.apache\.kafka\.connect\.data)\.`)

// annotate gives a node its logical type, from Avro's attributes or Connect's.
func (c *compiler) annotate(n *node, properties map[string]any) {
	logical, _ := properties[logicalProperty].(string)
	name, _ := properties["connect.name"].(string)
	f := &n.connect
	_, n.hasDefault = properties["connect.default"]
	f.Name = logicalTypes[[2]string{n.kind, logical}]
	f.IsUTC = strings.HasPrefix(logical, "timestamp-")
	f.Parameters = map[string]debezium.Scalar{"scale": "0"}
	if scale, ok := properties["scale"]; ok {
		f.Parameters["scale"] = scalar(scale)
	}
	switch {
	case connectName.MatchString(name):
		f.Name, f.IsUTC = name, name == "org.apache.kafka.connect.data.Timestamp" && !c.ofDebezium
		// Avro's own precision is made up where Connect has none.
		parameters, _ := properties["connect.parameters"].(map[string]any)
		for key, value := range parameters {
			f.Parameters[key] = scalar(value)
		}
	case f.Name == "Decimal":
		f.Parameters["connect.decimal.precision"] = scalar(properties["precision"])
	case logical == "uuid" && n.size == 16, logical == "duration" && n.size == 12:
		n.logical, f.Type = logical, "string"
	case logical == "big-decimal" && n.kind == "bytes":
		n.logical, f.Name = logical, "VariableScaleDecimal"
	}
}

func scalar(value any) debezium.Scalar { return debezium.Scalar(fmt.Sprint(value)) }

// branches returns the types other than null that a value may have.
func (n *node) branches() []*node {
	if n.kind != "union" {
		return []*node{n}
	}
	return slices.DeleteFunc(slices.Clone(n.children), func(branch *node) bool { return branch.kind == "null" })
}

func (n *node) asRow() *debezium.Schema {
	var columns []*debezium.Field
	for _, f := range n.fields {
		column := debezium.Field{Type: commonType(f.branches())}
		if branches := f.branches(); len(branches) == 1 {
			column = branches[0].connect
		}
		column.Field, column.Aliases = f.name, f.aliases
		if text, ok := f.fallback.(string); ok && column.Type == "bytes" {
			var b []byte
			for _, r := range text {
				b = append(b, byte(r))
			}
			column.Default = debezium.Scalar(base64.StdEncoding.EncodeToString(b))
		} else if f.fallback != nil {
			column.Default = scalar(f.fallback)
		}
		columns = append(columns, &column)
	}
	return debezium.NewSchema(columns)
}

// commonType returns a type of Connect that holds the values of every branch.
func commonType(branches []*node) string {
	for _, kinds := range [][]string{{"string", "enum"}, {"long", "int"}, {"double", "float", "int"}} {
		differs := func(n *node) bool { return n.connect.Name != "" || !slices.Contains(kinds, n.kind) }
		if !slices.ContainsFunc(branches, differs) {
			return connectTypes[kinds[0]]
		}
	}
	return "struct"
}

// rowOf returns the record that describes the rows of a value of type n, or nil.
func (n *node) rowOf(isEvent bool) *node {
	if n.kind != "record" {
		return nil
	}
	if !isEvent {
		return n
	}
	for _, f := range n.fields {
		if branches := f.branches(); (f.name == "after" || f.name == "before") && len(branches) == 1 {
			return branches[0].rowOf(false)
		}
	}
	return nil
}

// DefaultedColumns returns the columns that may be null, and for which Connect has a default. Unless it is told not to,
// Connect's converter writes that default in place of null.
func (s *Schema) DefaultedColumns(isEvent bool) (names []string) {
	for _, root := range s.root.branches() {
		for _, f := range cmp.Or(root.rowOf(isEvent), &node{}).fields {
			if branches := f.branches(); len(branches) == 1 && len(f.children) == 2 && branches[0].hasDefault {
				names = append(names, f.name)
			}
		}
	}
	return names
}
