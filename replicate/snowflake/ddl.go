package snowflake

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/scd/scd/engine/schema"
)

var plainName = regexp.MustCompile(`^(?:[A-Za-z_][\w$]*|"(?:[^"]|"")+")$`)

// objectName formats a name from the config as the sign-in reads it.
func objectName(name, otherwise string) string {
	name = cmp.Or(name, otherwise)
	if plainName.MatchString(name) {
		return name
	}
	return identifier(strings.ToUpper(name))
}

// grants are the least that the role needs. It owns the tables that it creates.
type grants struct{ role, user, warehouse, database, schema string }

func grantsOf(c Connection) grants {
	database := objectName(c.Database, "MY_DATABASE")
	return grants{
		objectName(c.Role, "SCD_WRITER"), objectName(c.User, "SCD"), objectName(c.Warehouse, "MY_WAREHOUSE"),
		database, database + "." + objectName(c.Schema, "MY_SCHEMA"),
	}
}

func (g grants) on(privilege, kind, object string) string {
	return fmt.Sprintf("GRANT %s ON %s %s TO ROLE %s", privilege, kind, object, g.role)
}

// DDL returns the grants, and the statements that create the dimensions' tables. It reads no secret.
func DDL(config Config, schemas []*schema.Schema) (string, error) {
	connection, unread := config.Filled()
	if err := cmp.Or(config.check(), unread); err != nil {
		return "", err
	}
	g := grantsOf(connection)
	statements := []string{
		"-- The least grants. An administrator runs these.\nCREATE ROLE IF NOT EXISTS " + g.role,
		g.on("USAGE", "WAREHOUSE", g.warehouse), g.on("USAGE", "DATABASE", g.database),
		g.on("USAGE, CREATE TABLE", "SCHEMA", g.schema),
		"GRANT ROLE " + g.role + " TO USER " + g.user,
		"\n-- scd creates its tables itself. If you do, do it in its role: it must own them to alter them.\nUSE ROLE " +
			g.role,
		"USE SCHEMA " + g.schema, createCheckpoints,
	}
	for _, s := range schemas {
		l, err := config.layoutOf(s, "")
		if err != nil {
			return "", err
		}
		statements = append(statements, "\n"+l.create(l.current, "\n  "), l.create(l.history, "\n  "))
	}
	return strings.Join(statements, ";\n") + ";\n", nil
}
