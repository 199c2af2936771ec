package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// read requests an object, or a range of it, and has consume read the reply. The SDK does not try again once a reply
// has begun, so read does.
func (s *s3Store) read(ctx context.Context, a address, part *string, consume func(*s3.GetObjectOutput) error) error {
	for attempt := 1; ; attempt++ {
		reply, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &a.bucket, Key: &a.key, Range: part})
		if err != nil {
			return err
		}
		err = consume(reply)
		_ = reply.Body.Close()
		if err == nil || attempt == maxAttempts {
			return err
		}
	}
}

func (s *s3Store) Get(ctx context.Context, location string) (content []byte, err error) {
	a, err := parseObject(location)
	if err != nil {
		return nil, err
	}
	err = s.read(ctx, a, nil, func(reply *s3.GetObjectOutput) (err error) {
		content, err = io.ReadAll(reply.Body)
		return err
	})
	return content, failure("read", a, err)
}

// headSize is how much of an object Open reads, so that a small object takes one request in all.
const headSize = 256 << 10

type s3Reader struct {
	head  []byte
	size  int64
	fetch func(p []byte, offset int64) error
}

// Open asks by GET. The reply to HEAD has no body, and so does not tell a missing object from a missing bucket.
func (s *s3Store) Open(ctx context.Context, location string) (Reader, error) {
	a, err := parseObject(location)
	if err != nil {
		return nil, err
	}
	r, etag := &s3Reader{}, ""
	err = s.read(ctx, a, byteRange(0, headSize), func(reply *s3.GetObjectOutput) (err error) {
		etag = aws.ToString(reply.ETag)
		r.size, err = sizeOf(reply, 0)
		if err == nil {
			r.head = make([]byte, min(r.size, headSize))
			err = fill(r.head, reply.Body)
		}
		return err
	})
	// An empty object has no first byte.
	if err != nil && statusOf(err) != http.StatusRequestedRangeNotSatisfiable {
		return nil, failure("read", a, err)
	}
	r.fetch = func(p []byte, offset int64) error {
		return failure("read", a, s.read(ctx, a, byteRange(offset, len(p)), func(reply *s3.GetObjectOutput) error {
			if _, err := sizeOf(reply, offset); err != nil {
				return err
			} else if aws.ToString(reply.ETag) != etag {
				return errors.New("the object was replaced while it was being read")
			}
			return fill(p, reply.Body)
		}))
	}
	return r, nil
}

func byteRange(offset int64, length int) *string {
	return new(fmt.Sprintf("bytes=%d-%d", offset, offset+int64(length)-1))
}

// sizeOf returns the size of the whole object, and checks that the reply starts at offset.
func sizeOf(reply *s3.GetObjectOutput, offset int64) (int64, error) {
	if reply.ContentRange == nil && reply.ContentLength != nil && offset == 0 {
		return *reply.ContentLength, nil
	}
	var first, last, size int64
	_, err := fmt.Sscanf(aws.ToString(reply.ContentRange), "bytes %d-%d/%d", &first, &last, &size)
	if err != nil || first != offset || size < 0 {
		return 0, errors.New("the server did not send the range that was asked for")
	}
	return size, nil
}

// fill never returns io.EOF, which a caller would take for the end of the object.
func fill(p []byte, body io.Reader) error {
	_, err := io.ReadFull(body, p)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (r *s3Reader) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, errors.New("the offset is negative")
	}
	n := int(max(0, min(int64(len(p)), r.size-offset)))
	have := copy(p, r.head[min(offset, int64(len(r.head))):])
	if have < n {
		if err := r.fetch(p[have:n], offset+int64(have)); err != nil {
			return 0, err
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (r *s3Reader) Size() int64  { return r.size }
func (r *s3Reader) Close() error { return nil }
