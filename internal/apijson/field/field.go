// Package field says which fields of the API are left out of its JSON. It imports no generated code, so that the
// generator of the OpenAPI document can use it too.
package field

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// InPath reports whether a field is the dimension of a request, which HTTP has in the path.
func InPath(fd protoreflect.FieldDescriptor) bool {
	return fd.Name() == "dimension" && strings.HasSuffix(string(fd.Parent().Name()), "Request")
}

// Optional reports whether an answer leaves a field out while it is unset. A list cannot be declared optional.
func Optional(fd protoreflect.FieldDescriptor) bool {
	return fd.HasOptionalKeyword() || fd.Enum() != nil || fd.FullName() == "scd.v1.Definition.sources"
}

// Hidden reports whether a field has no JSON form of its own.
func Hidden(fd protoreflect.FieldDescriptor) bool {
	switch fd.Name() {
	case "column_indexes", "unreadable", "by_column", "table", "last_changes", "with_positions", "last_page",
		"alongside", "arrow":
		return true
	}
	return fd.Name() == "columns" && fd.Kind() == protoreflect.StringKind
}
