package objectstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/scd/scd/internal/secret"
)

// An S3Config says how to reach S3 or a compatible, and how to sign in. The files of the keys are read for each
// request, so they can be replaced without a restart.
type S3Config struct {
	// Endpoint is the URL of a compatible. The default is Amazon's for the region.
	Endpoint string `yaml:"endpoint"`
	Region   string `yaml:"region"`
	// PathStyle puts the bucket in the path and not in the host name. It is the default with an Endpoint.
	PathStyle *bool  `yaml:"path_style"`
	CAFile    string `yaml:"ca_file"`

	AccessKeyID         string `yaml:"access_key_id"`
	AccessKeyIDFile     string `yaml:"access_key_id_file"`
	SecretAccessKeyFile string `yaml:"secret_access_key_file"`
	SessionTokenFile    string `yaml:"session_token_file"`
	// CredentialChain has the SDK look for credentials, a region and an endpoint: in AWS_ variables, in ~/.aws, and
	// at the cloud's metadata address. Without it, none of these is asked.
	CredentialChain bool `yaml:"credential_chain"`

	// Timeout is how long a request may go without sending or receiving a byte.
	Timeout time.Duration `yaml:"timeout"`
}

const (
	defaultTimeout = 30 * time.Second
	maxAttempts    = 4
)

// Paths returns the fields that name files.
func (c *S3Config) Paths() []*string {
	return []*string{&c.CAFile, &c.AccessKeyIDFile, &c.SecretAccessKeyFile, &c.SessionTokenFile}
}

func (c S3Config) check() error {
	hasID := c.AccessKeyID != "" || c.AccessKeyIDFile != ""
	endpoint, err := url.Parse(c.Endpoint)
	switch {
	case c.CredentialChain && (hasID || c.SecretAccessKeyFile != "" || c.SessionTokenFile != ""):
		return errors.New("set either keys or credential_chain, not both")
	case !c.CredentialChain && (!hasID || c.SecretAccessKeyFile == ""):
		return errors.New("set access_key_id and secret_access_key_file, " +
			"or set credential_chain: true to use the credentials that the AWS SDK finds " +
			"(docs/reference/configuration.md describes this section of the config file)")
	case c.AccessKeyID != "" && c.AccessKeyIDFile != "":
		return errors.New("set either access_key_id or access_key_id_file, not both")
	case c.Timeout < 0:
		return errors.New("timeout must be above zero")
	case c.Endpoint == "":
		return nil
	case err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" ||
		endpoint.User != nil || endpoint.RawQuery != "":
		// It is not repeated, because it may hold a password.
		return errors.New("endpoint must be a URL such as https://s3.example.com, with no user and no query")
	}
	return nil
}

func (c S3Config) client() (*s3.Client, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	o := s3.Options{
		Region: c.Region, Credentials: aws.CredentialsProviderFunc(c.readKeys), Retryer: newRetryer(),
		// Many compatibles refuse the SDK's newer checksums. See withMD5.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	}
	var err error
	if c.CredentialChain {
		var found aws.Config
		found, err = config.LoadDefaultConfig(context.Background(),
			config.WithRegion(c.Region), config.WithLogger(logging.Nop{}),
			config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(c.Timeout)),
			// The mode "auto" would ask the metadata address at once.
			config.WithDefaultsMode(aws.DefaultsModeStandard))
		o.Region, o.Credentials = found.Region, found.Credentials
		c.Endpoint = cmp.Or(c.Endpoint, aws.ToString(s3.NewFromConfig(found).Options().BaseEndpoint))
	} else {
		_, err = c.readKeys(context.Background())
	}
	if err != nil {
		return nil, err
	}
	if c.Endpoint != "" {
		o.BaseEndpoint, o.UsePathStyle, o.Region = &c.Endpoint, true, cmp.Or(o.Region, "us-east-1")
	} else if o.Region == "" {
		return nil, errors.New("set region, or the endpoint of a compatible")
	}
	if c.PathStyle != nil {
		o.UsePathStyle = *c.PathStyle
	}
	o.HTTPClient, err = c.httpClient()
	if err != nil {
		return nil, err
	}
	return s3.New(o), nil
}

func (c S3Config) readKeys(context.Context) (aws.Credentials, error) {
	id, errID := secret.Read("access_key_id_file", c.AccessKeyIDFile)
	key, errKey := secret.Read("secret_access_key_file", c.SecretAccessKeyFile)
	token, errToken := secret.Read("session_token_file", c.SessionTokenFile)
	keys := aws.Credentials{AccessKeyID: cmp.Or(id, c.AccessKeyID), SecretAccessKey: key, SessionToken: token}
	return keys, cmp.Or(errID, errKey, errToken)
}

func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = maxAttempts
		// With a quota, the errors of a long outage would name the quota and not the cause.
		o.RateLimiter = ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
			least := 50 * time.Millisecond << attempt
			return least + rand.N(least), nil
		})
		// A conflict is the answer to a conditional write while another is under way.
		o.Retryables = append(o.Retryables, retry.RetryableHTTPStatusCode{
			Codes: map[int]struct{}{http.StatusConflict: {}, http.StatusTooManyRequests: {}},
		})
	})
}

// httpClient speaks only HTTP/1, so that a connection has one request and the timeout is that request's.
func (c S3Config) httpClient() (*http.Client, error) {
	security := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		text, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		security.RootCAs = x509.NewCertPool()
		if !security.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("ca_file: %s holds no certificate in PEM", c.CAFile)
		}
	}
	dialer := net.Dialer{Timeout: c.Timeout}
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: security, DisableCompression: true,
			MaxIdleConnsPerHost: 16, IdleConnTimeout: c.Timeout / 2, ExpectContinueTimeout: min(time.Second, c.Timeout/2),
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := dialer.DialContext(ctx, network, address)
				if err != nil {
					return nil, err
				}
				return timedConn{conn, c.Timeout}, nil
			},
		},
	}, nil
}

// A timedConn fails once it has moved nothing for a time. A write also extends the wait of the read for its reply.
type timedConn struct {
	net.Conn
	timeout time.Duration
}

func (c timedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout))
	return c.Conn.Read(p)
}

func (c timedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout))
	return c.Conn.Write(p)
}
