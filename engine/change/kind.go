package change

// A Kind says what a batch did. The numbers are part of the storage format.
type Kind byte

// The values of Kind.
const (
	KindUpsert Kind = iota
	KindSnapshot
	KindTruncate
	KindRevert
	KindErase
	// KindAlter changed the fields. KindRederive may have changed any version too.
	KindAlter
	KindRederive
	// KindExpire dropped versions that ended behind the horizon.
	KindExpire
	// KindDue touched the keys in which scheduled changes had fallen due.
	KindDue
	// KindRefresh brought a derived dimension up to date.
	KindRefresh
)

// Feeds reports whether a batch of this kind shows that the dimension's rows are still being delivered.
func (k Kind) Feeds() bool {
	return k == KindUpsert || k == KindSnapshot || k == KindTruncate || k == KindRefresh
}

// Alters reports whether a batch of this kind brought a new definition.
func (k Kind) Alters() bool { return k == KindAlter || k == KindRederive }
