package engine

import (
	"encoding/base64"
	"hash/crc32"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

const (
	defaultPageSize = 1000
	maxPageSize     = 10_000
	// maxPageBytes keeps a page under the 4 MiB that gRPC clients accept by default.
	maxPageBytes = 3 << 20
)

// Paging asks for one page. The zero value asks for the first, at the default size.
type Paging struct {
	Size  int
	Token string
}

// A Page is read at one moment. The next is read at its own, and continues by key.
type Page struct {
	Schema   *schema.Schema
	Versions []timeline.Version
	// NextToken is empty on the last page.
	NextToken string
}

type pager struct {
	Page
	dimension   *dimension
	query       HistoryQuery
	only        schema.Key
	withDeleted bool
	size, bytes int
}

// A bookmark is the key and time of a page's first version.
type bookmark struct {
	key  schema.Key
	from schema.Time
}

func (p *pager) fill(token string) error {
	start, err := p.decode(token)
	if err != nil {
		return err
	}
	d := p.dimension
	if p.only != "" {
		stored, err := d.get(store.Heads, string(p.only))
		if err != nil {
			return err
		}
		return p.add(d.keyRecord(p.only, stored), start)
	}
	for record, err := range d.view.Scan(d.ctx, d.space(store.Heads), "", string(start.key)) {
		if err == nil {
			err = p.add(d.keyRecord(schema.Key(record.Name), record.Value), start)
		}
		if err != nil || p.NextToken != "" {
			return err
		}
	}
	return nil
}

// add takes a key's versions until the page is full.
func (p *pager) add(k *keyRecord, start bookmark) error {
	from := p.query.From
	if k.key == start.key {
		from = max(from, start.from)
	}
	return k.versions(from, p.query.To, func(v timeline.Version) bool {
		if v.Deleted && !p.withDeleted {
			return true
		}
		if p.bytes += sizeOf(&v); len(p.Versions) == p.size || (p.bytes > maxPageBytes && len(p.Versions) > 0) {
			p.NextToken = p.encode(bookmark{k.key, v.ValidFrom})
			return false
		}
		p.Versions = append(p.Versions, v)
		return true
	})
}

// encode ends a token in a checksum of the bookmark and the query, so that it is refused
// if it is mangled or sent with another query.
func (p *pager) encode(at bookmark) string {
	b := wire.AppendString(wire.AppendInt(nil, int64(at.from)), at.key)
	query := wire.AppendInt(wire.AppendInt([]byte(wire.Ordered(p.dimension.id)), int64(p.query.From)), int64(p.query.To))
	query = append(wire.AppendString(appendBool(query, p.withDeleted), p.only), b...)
	return base64.RawURLEncoding.EncodeToString(wire.AppendUint(b, uint64(crc32.ChecksumIEEE(query))))
}

func (p *pager) decode(token string) (at bookmark, err error) {
	if token == "" {
		return at, nil
	}
	b, _ := base64.RawURLEncoding.DecodeString(token)
	r := wire.NewReader(string(b))
	at.from, at.key = schema.Time(r.Int()), schema.Key(r.Text())
	if p.encode(at) != token {
		return at, refuse(InvalidRequest, "page_token is not from this query: repeat the other parameters unchanged")
	}
	return at, nil
}
