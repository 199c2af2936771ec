package iceberg

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	catalogs "github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"
	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/scd/scd/internal/secret"
	"github.com/scd/scd/replicate"
)

// RESTConfig names a REST catalog, and how to sign in to it.
type RESTConfig struct {
	URL              string `yaml:"rest"`
	Warehouse        string `yaml:"warehouse"`
	TokenFile        string `yaml:"token_file"`
	ClientID         string `yaml:"client_id"`
	ClientSecretFile string `yaml:"client_secret_file"`
	Scope            string `yaml:"scope"`
	OAuthURL         string `yaml:"oauth_url"`
	CAFile           string `yaml:"ca_file"`
}

func (c *RESTConfig) check() error {
	switch {
	case *c == RESTConfig{}:
		return nil
	case !isHTTP(c.URL):
		return errors.New("rest must be an http:// or https:// URL with no password in it")
	case c.OAuthURL != "" && !isHTTP(c.OAuthURL):
		return errors.New("oauth_url must be an http:// or https:// URL with no password in it")
	case (c.ClientID == "") != (c.ClientSecretFile == ""):
		return errors.New("client_id and client_secret_file go together")
	case c.ClientID != "" && c.TokenFile != "":
		return errors.New("set either token_file, or client_id and client_secret_file")
	case c.ClientID == "" && c.Scope+c.OAuthURL != "":
		return errors.New("scope and oauth_url need client_id and client_secret_file")
	}
	_, err := c.options()
	return err
}

func isHTTP(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil
}

// options reads the secrets, so each session follows their rotation.
func (c *RESTConfig) options() ([]rest.Option, error) {
	options := []rest.Option{
		rest.WithWarehouseLocation(c.Warehouse), rest.WithScope(c.Scope),
		// A catalog may ask for signed requests. The library would then look for credentials by itself.
		rest.WithAwsConfig(aws.Config{Credentials: aws.AnonymousCredentials{}}),
		// Expiry and erasure must see the old snapshots too.
		rest.WithAdditionalProps(iceberg.Properties{"snapshot-loading-mode": "all"}),
	}
	token, errToken := secret.Read("token_file", c.TokenFile)
	password, errSecret := secret.Read("client_secret_file", c.ClientSecretFile)
	authorities, errCA := secret.Read("ca_file", c.CAFile)
	if err := errors.Join(errToken, errSecret, errCA); err != nil {
		return nil, err
	}
	options = append(options, rest.WithOAuthToken(token))
	if password != "" {
		options = append(options, rest.WithCredential(c.ClientID+":"+password))
	}
	if c.OAuthURL != "" {
		u, _ := url.Parse(c.OAuthURL) // check has parsed it
		options = append(options, rest.WithAuthURI(u))
	}
	if authorities != "" {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM([]byte(authorities)) {
			return nil, fmt.Errorf("ca_file: %s has no certificate in PEM", c.CAFile)
		}
		options = append(options, rest.WithTLSConfig(&tls.Config{RootCAs: pool}))
	}
	return options, nil
}

// A restCatalog implements catalog.
type restCatalog struct {
	*Destination
	client *rest.Catalog
}

const restTimeout = 2 * time.Minute

// call bounds a request to the catalog, and marks the failures that are no table's own.
func (d *Destination) call(ctx context.Context, request func(context.Context) error) error {
	replicate.Progress(ctx, false)
	ctx, cancel := context.WithTimeout(ctx, restTimeout)
	defer cancel()
	err := request(ctx)
	if err == nil {
		return nil
	}
	if errors.Is(err, rest.ErrUnauthorized) || errors.Is(err, rest.ErrOAuthError) {
		return replicate.Common(fmt.Errorf("cannot sign in to the catalog at %s: %w", d.rest.URL, err))
	}
	err = fmt.Errorf("the catalog at %s: %w", d.rest.URL, err)
	if _, unreached := errors.AsType[*url.Error](err); unreached {
		return replicate.Common(err)
	}
	return err
}

func openREST(ctx context.Context, d *Destination) (catalog, error) {
	options, err := d.rest.options()
	if err != nil {
		return nil, err
	}
	c := restCatalog{Destination: d}
	err = d.call(ctx, func(ctx context.Context) (err error) {
		c.client, err = rest.NewCatalog(ctx, "scd", d.rest.URL, options...)
		return err
	})
	return c, err
}

func (c restCatalog) identifier(name string) table.Identifier {
	return table.Identifier{c.namespace, name}
}

func (c restCatalog) load(ctx context.Context, name string) (m metadata, _ error) {
	err := c.call(ctx, func(ctx context.Context) error {
		loaded, err := c.client.LoadTable(ctx, c.identifier(name))
		if err == nil {
			m = metadata{loaded.Metadata(), loaded.MetadataLocation()}
		}
		return unless(err, catalogs.ErrNoSuchTable)
	})
	return m, err
}

// unless returns nil in place of an error that is expected.
func unless(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// createNamespace takes one that it may not look at to exist: a client may have rights only on tables.
func (c restCatalog) createNamespace(ctx context.Context) error {
	return c.call(ctx, func(ctx context.Context) error {
		namespace := table.Identifier{c.namespace}
		if _, err := c.client.LoadNamespaceProperties(ctx, namespace); !errors.Is(err, catalogs.ErrNoSuchNamespace) {
			return unless(err, rest.ErrForbidden)
		}
		return unless(c.client.CreateNamespace(ctx, namespace, iceberg.Properties{}), catalogs.ErrNamespaceAlreadyExists)
	})
}

func (c restCatalog) create(
	ctx context.Context, name string, fields *iceberg.Schema, properties iceberg.Properties,
) error {
	if err := c.createNamespace(ctx); err != nil {
		return err
	}
	return c.call(ctx, func(ctx context.Context) error {
		_, err := c.client.CreateTable(ctx, c.identifier(name), fields,
			catalogs.WithLocation(c.root+"/"+name), catalogs.WithProperties(properties))
		return unless(err, catalogs.ErrTableAlreadyExists)
	})
}

func (c restCatalog) commit(
	ctx context.Context, name string, base metadata, updates []table.Update,
) (next metadata, _ error) {
	var parent *int64
	if current := base.CurrentSnapshot(); current != nil {
		parent = &current.SnapshotID
	}
	requirements := []table.Requirement{
		table.AssertTableUUID(base.TableUUID()), table.AssertRefSnapshotID(table.MainBranch, parent),
		table.AssertCurrentSchemaID(base.CurrentSchema().ID), table.AssertLastAssignedFieldID(base.LastColumnID()),
	}
	err := c.call(ctx, func(ctx context.Context) (err error) {
		next.Metadata, next.file, err = c.client.CommitTable(ctx, c.identifier(name), requirements, updates)
		return err
	})
	refusals := []error{rest.ErrCommitFailed, rest.ErrBadRequest, rest.ErrUnauthorized, rest.ErrForbidden}
	if slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
		return next, fmt.Errorf("%w: %w", errNotCommitted, err)
	} else if err == nil {
		c.deleteOldMetadata(ctx, base, next)
	}
	return next, err
}

// deleteOldMetadata deletes the files that have left the table's log, as its properties ask. Some catalogs do
// not, and others do not let a client, so an error is no failure.
func (c restCatalog) deleteOldMetadata(ctx context.Context, base, next metadata) {
	if !next.Properties().GetBool(table.MetadataDeleteAfterCommitEnabledKey, false) {
		return
	}
	kept := slices.Collect(next.PreviousFiles())
	for old := range base.PreviousFiles() {
		isKept := slices.ContainsFunc(kept, func(e table.MetadataLogEntry) bool { return e.MetadataFile == old.MetadataFile })
		if !isKept && old.MetadataFile != next.file && strings.HasPrefix(old.MetadataFile, next.Location()) {
			_ = c.objects.Delete(ctx, old.MetadataFile)
		}
	}
}

func (c restCatalog) drop(ctx context.Context, name string) error {
	return c.call(ctx, func(ctx context.Context) error {
		return unless(c.client.DropTable(ctx, c.identifier(name)), catalogs.ErrNoSuchTable)
	})
}

func (c restCatalog) close() { _ = c.client.Close() }
