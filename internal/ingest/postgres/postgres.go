// Package postgres reads from PostgreSQL: the result of a query, and the changes in its log.
package postgres
