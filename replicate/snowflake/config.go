package snowflake

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	sf "github.com/snowflakedb/gosnowflake/v2"
	"github.com/youmark/pkcs8"
)

// A Config says where the tables go and who writes them.
type Config struct {
	// Account is the account's identifier, as in myorg-myaccount.
	Account string
	User    string
	// PrivateKey is the user's RSA key in PEM form. Passphrase opens it if it is encrypted.
	PrivateKey []byte
	Passphrase string
	// Role is optional.
	Role                        string
	Warehouse, Database, Schema string
	// URL replaces the account's usual address, as for PrivateLink. It is optional.
	URL string
	// Scratch is the folder for files on their way up. The default is the system's.
	Scratch string
}

func (c *Config) driverConfig() (*sf.Config, error) {
	var missing []string
	for _, field := range [][2]string{
		{"account", c.Account}, {"user", c.User}, {"warehouse", c.Warehouse}, {"database", c.Database}, {"schema", c.Schema},
	} {
		if field[1] == "" {
			missing = append(missing, field[0])
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("%s must be set", strings.Join(missing, ", "))
	}
	key, err := parseKey(c.PrivateKey, c.Passphrase)
	if err != nil {
		return nil, err
	}
	config := &sf.Config{
		Account: c.Account, User: c.User, Authenticator: sf.AuthTypeJwt, PrivateKey: key,
		Role: c.Role, Warehouse: c.Warehouse, Database: c.Database, Schema: c.Schema,
	}
	if c.URL == "" {
		return config, nil
	}
	u, err := url.Parse(c.URL)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" {
		return nil, errors.New("url must be of the form https://HOST or https://HOST:PORT")
	}
	config.Protocol, config.Host = u.Scheme, u.Hostname()
	if config.Port, _ = strconv.Atoi(u.Port()); config.Port == 0 && u.Scheme == "http" {
		config.Port = 80
	}
	return config, nil
}

func parseKey(text []byte, passphrase string) (*rsa.PrivateKey, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("the private key is not in PEM form")
	}
	switch block.Type {
	case "RSA PRIVATE KEY":
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
	case "PRIVATE KEY":
		if key, err := pkcs8.ParsePKCS8PrivateKeyRSA(block.Bytes); err == nil {
			return key, nil
		}
	case "ENCRYPTED PRIVATE KEY":
		if passphrase == "" {
			return nil, errors.New("the private key is encrypted, and there is no passphrase")
		}
		if key, err := pkcs8.ParsePKCS8PrivateKeyRSA(block.Bytes, []byte(passphrase)); err == nil {
			return key, nil
		}
		return nil, errors.New("the passphrase does not open the private key")
	}
	return nil, errors.New("the private key is not an RSA key in PKCS#8 form")
}

// tame turns off what the driver would otherwise do beside talking to Snowflake, and sets
// what our statements rely on. It must run before the process's first connection.
func tame(config *sf.Config, scratch string) error {
	// The first asks cloud metadata services where it runs. The second unpacks and loads a native library.
	for _, name := range []string{"SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "SF_DISABLE_MINICORE"} {
		if os.Getenv(name) == "" {
			if err := os.Setenv(name, "true"); err != nil {
				return err
			}
		}
	}
	config.Application, config.TmpDirPath, config.CleanupTimeout = "scd", scratch, 10*time.Second
	// The replicator tries again itself. The driver's own minutes of retries would only hide the cause.
	config.MaxRetryCount, config.LoginTimeout = 1, 30*time.Second //nolint:staticcheck // nothing replaces the timeout yet
	if config.Params == nil {
		config.Params = map[string]*string{}
	}
	for name, value := range map[string]string{
		"CLIENT_TELEMETRY_ENABLED":        "false",
		"ABORT_DETACHED_QUERY":            "true",
		"AUTOCOMMIT":                      "true",
		"ERROR_ON_NONDETERMINISTIC_MERGE": "true",
		"TIMEZONE":                        "UTC",
	} {
		config.Params[name] = &value
	}
	// Every error that it would log is also returned.
	return sf.GetLogger().SetLogLevel("off")
}
