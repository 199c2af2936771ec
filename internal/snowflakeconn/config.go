// Package snowflakeconn signs in to Snowflake, for the destination and for scheduled queries.
// It is the only package that imports the driver.
package snowflakeconn

import (
	"cmp"
	"math"
	"os"
	"strconv"
	"sync"
	"time"

	sf "github.com/snowflakedb/gosnowflake/v2"
)

// A Connection says where to sign in, and how. Its fields are keys of the config file.
// Its files are read at each sign-in, so a secret can be replaced without a restart.
type Connection struct {
	Account   string `yaml:"account"`
	User      string `yaml:"user"`
	Role      string `yaml:"role"`
	Warehouse string `yaml:"warehouse"`
	Database  string `yaml:"database"`
	Schema    string `yaml:"schema"`
	URL       string `yaml:"url"`

	Authenticator         string `yaml:"authenticator"`
	PrivateKeyFile        string `yaml:"private_key_file"`
	PassphraseFile        string `yaml:"passphrase_file"`
	TokenFile             string `yaml:"token_file"`
	OAuthTokenURL         string `yaml:"oauth_token_url"`
	OAuthClientID         string `yaml:"oauth_client_id"`
	OAuthClientSecretFile string `yaml:"oauth_client_secret_file"`
	OAuthScope            string `yaml:"oauth_scope"`

	// ConnectionName is a section of ConnectionsFile, which fills in what the fields above leave out.
	ConnectionName  string `yaml:"connection"`
	ConnectionsFile string `yaml:"connections_file"`

	QueryTag string `yaml:"query_tag"`

	// DSN is the driver's, and takes the place of the other ways to sign in. The test on a real account has one.
	DSN string `yaml:"-"`
}

// Paths returns the fields that name files.
func (c *Connection) Paths() []*string {
	return []*string{&c.ConnectionsFile, &c.PrivateKeyFile, &c.PassphraseFile, &c.TokenFile, &c.OAuthClientSecretFile}
}

// Options are for one sign-in.
type Options struct {
	// Timeout bounds each statement at Snowflake. TimeoutKey is the setting that it comes from.
	Timeout    time.Duration
	TimeoutKey string
	// Scratch is the folder for files on their way up. The default is the system's.
	Scratch string
	// Parameters are set for the session, besides those that every session has.
	Parameters map[string]string
}

// configure turns off what the driver would otherwise do beside talking to Snowflake, and sets
// what our statements rely on. It must run before every connection.
func (c *Connection) configure(driver *sf.Config, options Options) error {
	if err := configureProcess(); err != nil {
		return err
	}
	driver.Application, driver.TmpDirPath = "scd", options.Scratch
	driver.CleanupTimeout = min(10*time.Second, options.Timeout)
	// The caller tries again itself. The driver's own minutes of retries would only hide the cause.
	driver.MaxRetryCount = 1
	// Otherwise it would keep an OAuth token in the user's home.
	driver.ClientStoreTemporaryCredential = sf.ConfigBoolFalse
	if driver.Params == nil {
		driver.Params = map[string]*string{}
	}
	seconds := strconv.Itoa(int(math.Ceil(options.Timeout.Seconds())))
	for name, value := range map[string]string{
		"CLIENT_TELEMETRY_ENABLED":        "false",
		"ABORT_DETACHED_QUERY":            "true",
		"AUTOCOMMIT":                      "true",
		"ERROR_ON_NONDETERMINISTIC_MERGE": "true",
		"QUOTED_IDENTIFIERS_IGNORE_CASE":  "false",
		"TIMEZONE":                        "UTC",
		"QUERY_TAG":                       cmp.Or(c.QueryTag, "scd"),
		// So that Snowflake too gives up, and frees the locks.
		"STATEMENT_TIMEOUT_IN_SECONDS": seconds,
		"LOCK_TIMEOUT":                 seconds,
	} {
		driver.Params[name] = &value
	}
	for name, value := range options.Parameters {
		driver.Params[name] = &value
	}
	return nil
}

var configureProcess = sync.OnceValue(func() error {
	// The first asks cloud metadata services where it runs. The second unpacks and loads a native library.
	for _, name := range []string{"SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "SF_DISABLE_MINICORE"} {
		if os.Getenv(name) == "" {
			if err := os.Setenv(name, "true"); err != nil {
				return err
			}
		}
	}
	// Every error that it would log is also returned.
	return sf.GetLogger().SetLogLevel("off")
})
