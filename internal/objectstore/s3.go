package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// An s3Store is a Store in the buckets of one S3 server.
type s3Store struct {
	client  *s3.Client
	scratch string
	// conditional is set once the server is known to obey If-None-Match.
	conditional atomic.Bool
}

func newS3(location string, c S3Config, scratch string) (Store, error) {
	if _, err := parseFolder(location); err != nil {
		return nil, err
	}
	client, err := c.client()
	if err != nil {
		return nil, fmt.Errorf("s3: %w", err)
	}
	return &s3Store{client: client, scratch: scratch}, nil
}

// isS3 also takes the schemes that Hadoop's clients write.
func isS3(scheme string) bool { return scheme == "s3" || scheme == "s3a" || scheme == "s3n" }

// An address is a location in S3.
type address struct{ bucket, key string }

func (a address) String() string { return "s3://" + a.bucket + "/" + a.key }

var addressForm = regexp.MustCompile(`(?s)^\w+://(\w[\w.-]*)(?:/(.*))?$`)

func parseFolder(location string) (address, error) {
	if IsFolder(location) {
		return address{}, fmt.Errorf("the store is in S3, and cannot reach the local file %q", location)
	} else if scheme := schemeOf(location); !isS3(scheme) {
		return address{}, fmt.Errorf("the store is in S3, and cannot reach a location in %s://", scheme)
	}
	match := addressForm.FindStringSubmatch(location)
	if match == nil {
		// It is not repeated, because it may hold a password.
		return address{}, errors.New("a location in S3 must be s3://BUCKET/PATH, with no user and no port")
	}
	return address{match[1], match[2]}, nil
}

func parseObject(location string) (address, error) {
	a, err := parseFolder(location)
	if err == nil && a.key == "" {
		err = fmt.Errorf("%s is a bucket, not an object", location)
	}
	return a, err
}

// failure words the SDK's error. Only NoSuchKey is fs.ErrNotExist: a missing bucket has the same status, and must not
// pass for an empty one.
func failure(action string, a address, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && refusal.ErrorCode() == "NoSuchKey" {
		err = fs.ErrNotExist
	} else if ok {
		err = fmt.Errorf("status %d: %w", statusOf(err), refusal)
	} else if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
		err = operation.Err
	}
	return fmt.Errorf("%s %s: %w", action, a, err)
}

// statusOf returns the HTTP status of a failed request, or 0.
func statusOf(err error) int {
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return response.HTTPStatusCode()
	}
	return 0
}

// withMD5 guards a request's body by Content-MD5, which every compatible knows, in place of the SDK's checksum.
func withMD5(o *s3.Options) {
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		_, _ = stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum")
		_, _ = stack.Finalize.Remove("addInputChecksumTrailer")
		return smithyhttp.AddContentChecksumMiddleware(stack)
	})
}

// eachPage lists a folder. visit gets the prefix that its keys have.
func (s *s3Store) eachPage(
	ctx context.Context, folder string, delimiter *string, visit func(prefix string, page *s3.ListObjectsV2Output),
) error {
	a, err := parseFolder(folder)
	if err != nil {
		return err
	}
	if a.key != "" {
		a.key = within(a.key, "")
	}
	request := &s3.ListObjectsV2Input{Bucket: &a.bucket, Prefix: &a.key, Delimiter: delimiter}
	for pages := s3.NewListObjectsV2Paginator(s.client, request); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return failure("list", a, err)
		}
		visit(a.key, page)
	}
	return nil
}

func (s *s3Store) Folders(ctx context.Context, folder string) (names []string, err error) {
	err = s.eachPage(ctx, folder, new("/"), func(prefix string, page *s3.ListObjectsV2Output) {
		for _, p := range page.CommonPrefixes {
			names = append(names, strings.TrimSuffix(strings.TrimPrefix(aws.ToString(p.Prefix), prefix), "/"))
		}
	})
	slices.Sort(names)
	return names, err
}

func (s *s3Store) List(ctx context.Context, folder string) (objects []Object, err error) {
	err = s.eachPage(ctx, folder, nil, func(prefix string, page *s3.ListObjectsV2Output) {
		for _, o := range page.Contents {
			// Some programs mark a folder by an object whose name ends in a slash.
			if name, ok := strings.CutPrefix(aws.ToString(o.Key), prefix); ok && name != "" && !strings.HasSuffix(name, "/") {
				objects = append(objects, Object{within(folder, name), aws.ToInt64(o.Size), aws.ToTime(o.LastModified)})
			}
		}
	})
	return objects, err
}

// maxDeletes is the most keys that S3 takes in a request.
const maxDeletes = 1000

func (s *s3Store) Delete(ctx context.Context, locations ...string) error {
	var first error
	buckets := map[string][]types.ObjectIdentifier{}
	for _, location := range locations {
		a, err := parseObject(location)
		if err == nil {
			buckets[a.bucket] = append(buckets[a.bucket], types.ObjectIdentifier{Key: &a.key})
		}
		first = cmp.Or(first, err)
	}
	for bucket, all := range buckets {
		for keys := range slices.Chunk(all, maxDeletes) {
			reply, err := s.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{
				Bucket: &bucket, Delete: &types.Delete{Objects: keys, Quiet: new(true)},
			}, withMD5)
			if err != nil {
				return failure("delete", address{bucket, *keys[0].Key}, err)
			}
			for _, e := range reply.Errors {
				if code := aws.ToString(e.Code); code != "NoSuchKey" && first == nil {
					first = fmt.Errorf("delete %s: %s: %s", address{bucket, aws.ToString(e.Key)}, code, aws.ToString(e.Message))
				}
			}
		}
	}
	return first
}
