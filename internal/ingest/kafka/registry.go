package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/scd/scd/internal/quote"
)

// A SchemaRegistry has the schemas of Avro messages, behind Confluent's API. The password is read for each request, so
// it can be replaced without a restart.
type SchemaRegistry struct {
	URL          string `yaml:"url"`
	TLS          *TLS   `yaml:"tls"`
	User         string `yaml:"user"`
	PasswordFile string `yaml:"password_file"`
}

const (
	// These limit one schema together with those that it refers to.
	maxSchemaBytes = 4 << 20
	maxReferences  = 1000
)

// A registry fetches schemas.
type registry struct {
	client *sr.Client
	url    string
	// timeout bounds the requests for one schema.
	timeout time.Duration
}

// client returns nil for nil. It does not connect.
func (c *SchemaRegistry) client() (*registry, error) {
	if c == nil {
		return nil, nil //nolint:nilnil // there is no registry
	}
	// No error quotes the URL until it is known to hold no password.
	u, err := url.Parse(c.URL)
	switch {
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.RawQuery+u.Fragment != "":
		return nil, errors.New("url must be an address such as https://registry:8081")
	case u.User != nil:
		return nil, errors.New("url must have no user or password: set user and password_file")
	case c.TLS != nil && u.Scheme != "https":
		return nil, errors.New("tls needs a url that starts with https://")
	case (c.User == "") != (c.PasswordFile == ""):
		return nil, errors.New("user and password_file must be set together")
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if c.TLS != nil {
		transport.TLSClientConfig, err = c.TLS.config()
		if err != nil {
			return nil, fmt.Errorf("tls: %w", err)
		}
	}
	if err := c.signIn(&http.Request{Header: http.Header{}}); err != nil {
		return nil, err
	}
	client, err := sr.NewClient(sr.URLs(c.URL), sr.UserAgent("scd"), sr.PreReq(c.signIn),
		sr.HTTPClient(&http.Client{Transport: limitedTransport{transport}}))
	return &registry{client, c.URL, 10 * time.Second}, err
}

func (c *SchemaRegistry) signIn(r *http.Request) error {
	if c.User == "" {
		return nil
	}
	password, err := readPassword(c.PasswordFile)
	r.SetBasicAuth(c.User, password)
	return err
}

// A limitedTransport bounds the answers, which the client reads whole.
type limitedTransport struct{ http.RoundTripper }

func (t limitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := t.RoundTripper.RoundTrip(r)
	if err == nil {
		answer.Body = http.MaxBytesReader(nil, answer.Body, 4*maxSchemaBytes) // JSON's escapes add to a schema
	}
	return answer, err
}

// An unusableError says that the registry has answered, and has no schema under an id by which Avro could be read.
type unusableError struct{ error }

func unusable(format string, args ...any) error { return unusableError{fmt.Errorf(format, args...)} }

// fetch returns the schema with an id, which is a number or a GUID. Before it come the schemas that it refers to.
func (r *registry) fetch(ctx context.Context, id string) (texts []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	var found sr.SubjectSchema
	if number, notNumber := strconv.Atoi(id); notNumber == nil {
		found.Schema, err = r.client.SchemaByID(ctx, number)
	} else {
		found, err = r.client.SchemaByGUID(ctx, id)
	}
	if err != nil {
		return nil, r.explain(err, "schema "+id)
	}
	seen, size := map[sr.SchemaReference]bool{}, 0
	var add func(sr.Schema) error
	add = func(s sr.Schema) error {
		size += len(s.Schema)
		if s.Type != sr.TypeAvro {
			return unusable("schema %s is %s, and not Avro", id, s.Type)
		} else if size > maxSchemaBytes || len(seen) > maxReferences {
			return unusable("schema %s is over the limit of 4 MiB and %d references", id, maxReferences)
		}
		for _, reference := range s.References {
			reference.Name = ""
			if seen[reference] {
				continue
			}
			seen[reference] = true
			other, err := r.client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
			if err != nil {
				return r.explain(err, fmt.Sprintf("version %d of %s, to which schema %s refers",
					reference.Version, quote.Text(reference.Subject), id))
			}
			if err := add(other.Schema); err != nil {
				return err
			}
		}
		texts = append(texts, s.Schema)
		return nil
	}
	err = add(found.Schema)
	return texts, err
}

// explain leaves out the body of an answer, since a proxy's may repeat the request's headers.
func (r *registry) explain(err error, what string) error {
	answer, hasAnswered := errors.AsType[*sr.ResponseError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the schema registry at %s has not answered within %s", r.url, r.timeout)
	case !hasAnswered:
		return fmt.Errorf("the schema registry cannot be read: %w", err)
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return fmt.Errorf("the schema registry at %s refuses the sign-in, with status %d: check user and password_file",
			r.url, answer.StatusCode)
	case answer.StatusCode == http.StatusNotFound && answer.ErrorCode/100 == http.StatusNotFound:
		return unusable("the schema registry at %s does not have %s", r.url, what)
	case answer.StatusCode == http.StatusNotFound:
		return fmt.Errorf("there is no schema registry at %s, which answers with status 404: check the url's path", r.url)
	}
	return fmt.Errorf("the schema registry at %s answers with status %d for %s", r.url, answer.StatusCode, what)
}
