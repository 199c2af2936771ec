package admission

import (
	"testing"

	"google.golang.org/protobuf/proto"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// A table takes as much memory as the same changes do, though a value may be one byte of the request.
func TestATableWeighsByItsRowsAndValues(t *testing.T) {
	const count = 1000
	request := &scdv1.UpsertRequest{Table: &scdv1.InputTable{
		Count: count, Values: []*scdv1.Vector{{Ints: make([]int64, count)}, {Floats: make([]float64, count)}},
	}}
	data, _ := proto.Marshal(request)
	weight, err := WeighMessage(request.ProtoReflect().Descriptor(), data)
	if least := int64(count * (itemWeight + 2*valueWeight)); err != nil || weight < least || weight > least*5/4 {
		t.Fatal(weight, least, err)
	}
}
