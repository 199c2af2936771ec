package objectstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/scd/scd/internal/spill"
)

// put is the only way in which an object is written. There is no multipart upload, because the parts of one that was
// cut short would keep erased rows where no listing shows them.
func (s *s3Store) put(ctx context.Context, a address, body io.ReadSeeker) error {
	_, err := s.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &a.bucket, Key: &a.key, Body: body}, withMD5)
	return failure("write", a, err)
}

func (s *s3Store) Put(ctx context.Context, location string, content []byte) error {
	a, err := parseObject(location)
	if err != nil {
		return err
	}
	return s.put(ctx, a, bytes.NewReader(content))
}

// putIfAbsent returns the SDK's own error, and how many requests it sent.
func (s *s3Store) putIfAbsent(ctx context.Context, a address, content []byte) (requests int, err error) {
	count := func(o *s3.Options) {
		client := o.HTTPClient
		o.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
			requests++
			return client.Do(r)
		})
	}
	_, err = s.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &a.bucket, Key: &a.key, Body: bytes.NewReader(content), IfNoneMatch: new("*"),
	}, withMD5, count)
	return requests, err
}

func (s *s3Store) PutNew(ctx context.Context, location string, content []byte) error {
	a, err := parseObject(location)
	if err != nil {
		return err
	}
	if err := s.checkConditional(ctx, a); err != nil {
		return err
	}
	requests, err := s.putIfAbsent(ctx, a, content)
	if statusOf(err) != http.StatusPreconditionFailed {
		return failure("write", a, err)
	}
	if requests > 1 {
		// The object may be that of an earlier request, whose reply was lost.
		found, err := s.Get(ctx, location)
		if err != nil {
			return fmt.Errorf("write %s: the outcome is unknown: %s", a, err.Error())
		} else if bytes.Equal(found, content) {
			return nil
		}
	}
	return failure("write", a, fs.ErrExist)
}

// checkConditional finds out, once, whether the server obeys If-None-Match. It tries that on a draft beside the
// object, so that a server which does not obey has overwritten nothing of value.
func (s *s3Store) checkConditional(ctx context.Context, beside address) error {
	if s.conditional.Load() {
		return nil
	}
	probe, content := address{beside.bucket, beside.key + "." + rand.Text() + DraftSuffix}, []byte("probe")
	if err := s.put(ctx, probe, bytes.NewReader(content)); err != nil {
		return err
	}
	_, err := s.putIfAbsent(ctx, probe, content)
	_ = s.Delete(ctx, probe.String()) // a draft that stays does no harm
	switch status := statusOf(err); {
	case status == http.StatusPreconditionFailed:
		s.conditional.Store(true)
		return nil
	case err == nil || status == http.StatusNotImplemented:
		return fmt.Errorf("write %s: the S3 server does not support conditional writes (If-None-Match), "+
			"so two writers could overwrite each other's commits", beside)
	}
	return failure("write", probe, err)
}

// maxBuffered is how much of an object is kept in memory. A larger object waits in a file.
const maxBuffered = 1 << 20

// An upload gathers an object, and sends it on Commit.
type upload struct {
	send    func(io.ReadSeeker) error
	scratch string
	buffer  []byte // what comes after the file's content
	file    *spill.File
	size    int64
	err     error // why the upload cannot go on
}

func (s *s3Store) Create(ctx context.Context, location string) (Writer, error) {
	a, err := parseObject(location)
	if err != nil {
		return nil, err
	}
	return &upload{scratch: s.scratch, send: func(body io.ReadSeeker) error { return s.put(ctx, a, body) }}, nil
}

func (u *upload) Write(p []byte) (int, error) {
	if len(u.buffer)+len(p) <= maxBuffered {
		u.buffer = append(u.buffer, p...)
	} else {
		u.spool(u.buffer)
		u.spool(p)
		u.buffer = u.buffer[:0]
	}
	if u.err != nil {
		return 0, u.err
	}
	u.size += int64(len(p))
	return len(p), nil
}

func (u *upload) spool(p []byte) {
	if u.err == nil && u.file == nil {
		u.file, u.err = spill.Create(u.scratch)
	}
	if u.err == nil {
		_, u.err = u.file.Write(p)
	}
}

func (u *upload) Commit() error {
	defer u.Discard()
	var body io.ReadSeeker = bytes.NewReader(u.buffer)
	if u.file != nil {
		u.spool(u.buffer)
		body = io.NewSectionReader(u.file, 0, u.size)
	}
	if u.err != nil {
		return u.err
	}
	return u.send(body)
}

func (u *upload) Discard() {
	u.file.Close()
	u.file, u.buffer, u.err = nil, nil, fs.ErrClosed
}
