package admission

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// A request's weight is roughly the memory that it takes until it is answered. These were measured on batches of new
// keys.
const (
	byteWeight  = 4
	itemWeight  = 600 // a change, a row, a key or a lookup
	valueWeight = 150
	// A request under LightWeight goes uncounted, so that it never queues behind a heavy one. The limit on
	// calls bounds such requests.
	LightWeight = 64 << 10
	// An answer that is larger than any page has a weight too.
	largeAnswerBytes = 4 << 20
)

// DimensionIn returns the dimension that an encoded request names, or "". data may be only the request's head.
func DimensionIn(d protoreflect.MessageDescriptor, data []byte) string {
	field := d.Fields().ByName("dimension")
	if field == nil {
		field = d.Fields().ByName("part") // of a streamed snapshot
	}
	for field != nil {
		number, kind, n := protowire.ConsumeTag(data)
		if n < 0 {
			break
		}
		data = data[n:]
		if number == field.Number() && kind == protowire.BytesType {
			if field.Message() != nil {
				_, n = protowire.ConsumeVarint(data)
				return DimensionIn(field.Message(), data[max(n, 0):])
			}
			name, _ := protowire.ConsumeBytes(data)
			return string(name[:min(len(name), maxShareName)])
		}
		n = protowire.ConsumeFieldValue(number, kind, data)
		if n < 0 {
			break
		}
		data = data[n:]
	}
	return ""
}

// WeighMessage returns the weight of an encoded request, without decoding it.
func WeighMessage(d protoreflect.MessageDescriptor, data []byte) (int64, error) {
	if len(data) < 256 {
		return 0, nil
	}
	weight := byteWeight * int64(len(data))
	err := weighFields(d, data, &weight)
	return weight, err
}

func weighFields(d protoreflect.MessageDescriptor, data []byte, weight *int64) error {
	var field protoreflect.FieldDescriptor
	var last protowire.Number
	var each int64
	var inside protoreflect.MessageDescriptor
	for items := 0; len(data) > 0; {
		number, kind, n := protowire.ConsumeTag(data)
		size := protowire.ConsumeFieldValue(number, kind, data[max(n, 0):])
		if n < 0 || size < 0 {
			return nil // decoding reports it
		}
		value := data[n : n+size]
		data = data[n+size:]
		if number != last {
			field, last = d.Fields().ByNumber(number), number
			each, inside = weightOf(field)
		}
		*weight += each
		if each == itemWeight {
			items++
			if items > MaxItems {
				return refusal.New(refusal.LimitExceeded, "the request has more %s than the limit of %d", field.Name(), MaxItems)
			}
		}
		if d == tableDescriptor || d == vectorDescriptor {
			*weight += weighPacked(field, kind, value)
		}
		if inside != nil && kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
			if err := weighFields(inside, value, weight); err != nil {
				return err
			}
		}
	}
	return nil
}

var (
	valueDescriptor  = (*scdv1.Value)(nil).ProtoReflect().Descriptor()
	tableDescriptor  = (*scdv1.InputTable)(nil).ProtoReflect().Descriptor()
	vectorDescriptor = (*scdv1.Vector)(nil).ProtoReflect().Descriptor()
)

// weighPacked returns the weight of a field of a table that stands for many rows or values.
func weighPacked(field protoreflect.FieldDescriptor, kind protowire.Type, value []byte) (weight int64) {
	switch {
	case field == nil:
	case field.Name() == "count" && kind == protowire.VarintType:
		count, _ := protowire.ConsumeVarint(value)
		return itemWeight * int64(min(uint32(count), MaxItems))
	case field.Name() == "floats":
		return valueWeight * int64(len(value)/8)
	case field.Name() == "sequences" || field.Name() == "rows":
		return 16 * int64(len(value)) // a byte may become eight, in a list that grows
	case field.Name() == "ints":
		for _, b := range value {
			if b < 0x80 { // the last byte of a varint
				weight += valueWeight
			}
		}
	}
	return weight
}

// weightOf returns the weight of each occurrence of a field, and the message to look inside, if any.
func weightOf(field protoreflect.FieldDescriptor) (int64, protoreflect.MessageDescriptor) {
	switch {
	case field == nil || (!field.IsList() && field.Message() == nil):
		return 0, nil
	case field.Message() == nil || field.Message() == valueDescriptor:
		return valueWeight, nil
	case field.IsList():
		return itemWeight, field.Message()
	case field.Message().ParentFile().Package() == valueDescriptor.ParentFile().Package():
		return 0, field.Message()
	}
	return 0, nil
}

// WeighJSON counts punctuation. Any inside a string can only make the estimate higher.
func WeighJSON(body []byte) int64 {
	count := func(sign string) int64 { return int64(bytes.Count(body, []byte(sign))) }
	weight := count("{")*itemWeight/2 + count("[")*itemWeight/2 + count(",")*valueWeight
	if weight > 64<<20 { // then it is worth leaving the strings out
		weight = 0
		for i, inString := 0, false; i < len(body); i++ {
			switch c := body[i]; {
			case c == '\\':
				i++
			case c == '"':
				inString = !inString
			case !inString && c == ',':
				weight += valueWeight
			case !inString && (c == '{' || c == '['):
				weight += itemWeight / 2
			}
		}
	}
	return weight + byteWeight*int64(len(body))
}

// WeighAnswer returns the weight of an answer of so many bytes.
func WeighAnswer(size int) int64 {
	if size <= largeAnswerBytes {
		return 0
	}
	return byteWeight * int64(size)
}

// WeighPage returns the weight of a small request that asks for a page of all keys, or 0 for any other request.
func WeighPage(request any) int64 {
	switch r := request.(type) {
	case *scdv1.HistoryRequest:
		if len(r.GetKey()) > 0 {
			return 0
		}
	case *scdv1.ScanRequest, *scdv1.DiffRequest:
	default:
		return 0
	}
	return 8 << 20
}
