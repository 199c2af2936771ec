package snowflakeconn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/scd/scd/internal/quote"
)

// connectionsPath returns the file that Snowflake's own tools would read.
func (c *Connection) connectionsPath() string {
	const name = "connections.toml"
	if c.ConnectionsFile != "" {
		return c.ConnectionsFile
	} else if dir := os.Getenv("SNOWFLAKE_HOME"); dir != "" {
		return filepath.Join(dir, name)
	}
	home, _ := os.UserHomeDir()
	if _, err := os.Stat(filepath.Join(home, ".snowflake")); err != nil {
		if dir, err := os.UserConfigDir(); err == nil {
			return filepath.Join(dir, "snowflake", name)
		}
	}
	return filepath.Join(home, ".snowflake", name)
}

// Filled returns the connection with what connections.toml adds to it. It reads no file of secrets.
func (c *Connection) Filled() (Connection, error) {
	cr := &credentials{Connection: *c}
	err := c.fillFromFile(cr)
	return cr.Connection, err
}

// fillFromFile reads connections.toml itself, because the driver cannot open an encrypted key
// from it, and takes settings from it that contact other hosts or end the process.
func (c *Connection) fillFromFile(cr *credentials) error {
	if c.ConnectionName == "" && c.ConnectionsFile == "" {
		return nil
	}
	path := c.connectionsPath()
	section, err := readSection(path, cmp.Or(c.ConnectionName, "default"))
	if err != nil {
		return err
	}
	if host := section["host"]; host != "" {
		if section["port"] != "" {
			host = net.JoinHostPort(host, section["port"])
		}
		section["url"] = cmp.Or(section["protocol"], "https") + "://" + host
	}
	for _, name := range []string{"privatekeyfile", "privatekeypath", "tokenfilepath"} {
		if rest, ok := strings.CutPrefix(section[name], "~/"); ok {
			home, _ := os.UserHomeDir()
			section[name] = filepath.Join(home, rest)
		} else if section[name] != "" && !filepath.IsAbs(section[name]) {
			section[name] = filepath.Join(filepath.Dir(path), section[name])
		}
	}
	for into, names := range map[*string]string{
		&cr.Account: "account accountname", &cr.User: "user username", &cr.Role: "role rolename",
		&cr.Warehouse: "warehouse warehousename",
		&cr.Database:  "database dbname", &cr.Schema: "schema schemaname", &cr.URL: "url", &cr.Authenticator: "authenticator",
		&cr.PrivateKeyFile: "privatekeyfile privatekeypath", &cr.passphrase: "privatekeyfilepwd privatekeypassphrase",
		&cr.TokenFile: "tokenfilepath", &cr.token: "token", &cr.password: "password", &cr.OAuthScope: "oauthscope",
		&cr.OAuthTokenURL: "oauthtokenrequesturl", &cr.OAuthClientID: "oauthclientid", &cr.clientSecret: "oauthclientsecret",
	} {
		for name := range strings.FieldsSeq(names) {
			*into = cmp.Or(*into, section[name])
		}
	}
	return nil
}

// readSection returns a connection's settings, by name in lower case without underscores.
func readSection(path, name string) (map[string]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file map[string]any
	if err := toml.Unmarshal(text, &file); err != nil {
		syntax, _ := errors.AsType[toml.ParseError](err) // its message may quote a secret
		return nil, fmt.Errorf("%s:%d is not valid TOML in UTF-8", path, syntax.Position.Line)
	}
	if nested, ok := file["connections"].(map[string]any); ok { // as config.toml has them
		file = nested
	}
	settings, ok := file[name].(map[string]any)
	if !ok {
		return nil, fmt.Errorf("%s has no connection %s, only %v", path, quote.Text(name), slices.Sorted(maps.Keys(file)))
	}
	section := map[string]string{}
	for key, value := range settings {
		section[strings.ReplaceAll(strings.ToLower(key), "_", "")] = fmt.Sprint(value)
	}
	return section, nil
}
