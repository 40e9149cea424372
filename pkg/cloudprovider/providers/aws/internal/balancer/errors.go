package balancer

import (
	"errors"
	"net/http"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// refused reports whether AWS answered that it did not carry a call out.
func refused(err error) bool {
	var reply interface{ HTTPStatusCode() int }
	return errors.As(err, &reply) && reply.HTTPStatusCode() >= http.StatusBadRequest && reply.HTTPStatusCode() < http.StatusInternalServerError
}

// unless drops an error with one of these codes.
func unless(err error, codes ...string) error {
	if account.Is(err, codes...) {
		return nil
	}
	return err
}

// errOf drops the reply of a call that has nothing to tell.
func errOf[Reply any](_ Reply, err error) error { return err }
