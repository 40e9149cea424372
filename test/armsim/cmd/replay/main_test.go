package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The cassette is made up. Its last reply is wrong in a status, a header and a field.
const cassette = `
interactions:
  - request: {method: PUT, url: "https://arm.invalid/subscriptions/s/resourceGroups/g?api-version=1", body: '{"location":"north"}'}
    response:
      code: 201
      headers: {Content-Type: [application/json; charset=utf-8]}
      body: '{"id":"/subscriptions/s/resourceGroups/g","name":"g","type":"Microsoft.Resources/resourceGroups","location":"north","properties":{"provisioningState":"Succeeded"}}'
  - request: {method: DELETE, url: "https://arm.invalid/subscriptions/s/resourceGroups/g?api-version=1"}
    response: {code: 202, headers: {Location: ["https://arm.invalid/subscriptions/s/operationresults/x?t=1"]}}
  - request: {method: GET, url: "https://arm.invalid/subscriptions/s/operationresults/x?t=2"}
    response: {code: 204, headers: {Etag: ['"1"']}, body: '{"a":1}'}
`

func TestEachKindOfDifferenceIsReported(t *testing.T) {
	folder := t.TempDir()
	var out strings.Builder
	if err := run(folder, &out); err == nil {
		t.Error("an empty folder passes")
	}
	if err := os.WriteFile(filepath.Join(folder, "made-up.yaml"), []byte(cassette), 0o600); err != nil {
		t.Fatal(err)
	}
	const want = `made-up.yaml 2: GET operationresults
	status code: recorded 204, simulated 200
	header ETag: recorded "1", simulated nothing
	field .a: recorded 1, simulated nothing
3 exchanges: the status matches in 2, the headers in 2, the body in 2
6 recorded fields: 5 match, and the simulator adds 0
`
	if err := run(folder, &out); !errors.Is(err, errDiffers) || out.String() != want {
		t.Errorf("got %v and:\n%s", err, out.String())
	}
}
