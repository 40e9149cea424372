package arm

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	aTable   = `{"id":"/t/t"}`
	accepted = `201 Azure-AsyncOperation=` + endpoint + `/operation {"properties":{"provisioningState":"Updating"}}`
)

func TestOnlyARMsOwnWordMeansThatAResourceIsGone(t *testing.T) {
	for reply, gone := range map[string]bool{
		failure(404, "ResourceNotFound"):       true,
		failure(404, "ParentResourceNotFound"): true,
		failure(404, "ResourceGroupNotFound"):  false,
		failure(404, "SubscriptionNotFound"):   false,
		failure(400, "NotFound"):               false,
		"404 <html>":                           false,
		"200 {}":                               false,
		"200 ":                                 false,
	} {
		if found, err := Find[table](t.Context(), script(t, reply), tableID); found != nil || (err == nil) != gone {
			t.Errorf("%s gives %v, %v", reply, found, err)
		}
	}
}

func TestAListIsWholeOrFails(t *testing.T) {
	const more = `200 {"value":[],"nextLink":"` + endpoint + `/next?$skiptoken=a b"}`
	if all, err := List[table](t.Context(), script(t, more, `200 {"value":[`+aTable+`]}`), tableID); len(all) != 1 || err != nil {
		t.Errorf("after an empty page: %v, %v", all, err)
	}
	for name, replies := range map[string][]string{
		"an expired link":        {more, failure(404, "NotFound")},
		"a page with no list":    {more, "200 {}"},
		"a loop":                 {more, more},
		"a link to another host": {`200 {"value":[],"nextLink":"https://127.0.0.2:1/next"}`},
	} {
		if _, err := List[table](t.Context(), script(t, replies...), tableID); err == nil || NotFound(err) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestHowAWriteCanEnd(t *testing.T) {
	kind := func(err error) string {
		for name, is := range map[string]func(error) bool{"overtaken": Overtaken, "refused": Refused, "late": FailedLate, "gone": NotFound} {
			if is(err) {
				return name
			}
		}
		return map[bool]string{true: "done", false: "unknown"}[err == nil]
	}
	for _, c := range []struct {
		want    string
		replies []string
	}{
		{"done", []string{"503 ", accepted, `200 {"status":"InProgress"}`, `200 {"status":"Succeeded"}`, "200 " + aTable}},
		{"overtaken", []string{failure(412, "PreconditionFailed")}},
		{"overtaken", []string{failure(429, "RetryableError")}},
		{"overtaken", []string{failure(409, "AnotherOperationInProgress")}},
		{"overtaken", []string{accepted, `200 {"status":"Canceled"}`}},
		{"refused", []string{failure(400, "RouteConflict")}},
		{"late", []string{accepted, `200 {"status":"Failed","error":{"code":"NotFound"}}`}},
		{"unknown", []string{accepted, failure(404, "NotFound")}},
		{"unknown", []string{accepted, `200 {"status":"Succeeded"}`, failure(404, "NotFound")}},
	} {
		synctest.Test(t, func(t *testing.T) {
			if _, err := Put(t.Context(), script(t, c.replies...), tableID, nil, new(table)); kind(err) != c.want {
				t.Errorf("%q gives %v, which is %s and not %s", c.replies, err, kind(err), c.want)
			}
		})
	}
}

func TestNothingIsSentUntilRetryAfterHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := script(t, "429 Retry-After=120 {}", "200 "+aTable)
		for _, left := range []time.Duration{2 * time.Minute, time.Minute} {
			_, err := Get[table](t.Context(), c, tableID)
			if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err); !ok || throttled.RetryAfter != left {
				t.Fatalf("with %s left: %#v", left, err)
			}
			time.Sleep(time.Minute)
		}
		must(Get[table](t.Context(), c, tableID))
	})
}

func TestAnErrorNamesTheFixAndReadsTheSameEachTime(t *testing.T) {
	var texts []string
	for _, digit := range []string{"1", "2"} {
		message := strings.ReplaceAll("Denied. Correlation ID: X0000000-0000-0000-0000-000000000000 at 2030-01-0XT10:00:00Z", "X", digit)
		c := script(t, `403 {"error":{"code":"AuthorizationFailed","message":"`+message+`"}}`)
		texts = append(texts, Delete(t.Context(), c, &Resource[table]{ID: tableID}).Error())
	}
	if texts[0] != texts[1] || !strings.Contains(texts[0], "tables/t in g") || !strings.Contains(texts[0], actionFor(http.MethodDelete, tableID)) {
		t.Errorf("%q", texts)
	}
}

func TestAReplyThatLacksItsEntriesIsNeverWrittenBack(t *testing.T) {
	group := Group("s", "g")
	for _, id := range []ID{
		group.Network("routeTables", "a"), group.Network("networkSecurityGroups", "a"), group.Network("loadBalancers", "a"), group.Network("networkInterfaces", "a"),
	} {
		c := script(t, `200 {"id":"`+string(id)+`","etag":"1","properties":{"provisioningState":"Succeeded"}}`)
		base := must(Get[table](t.Context(), c, id))
		if _, err := Put(t.Context(), c, id, base, base.Draft()); err == nil || !strings.Contains(err.Error(), "lacks its") {
			t.Errorf("%s: %v", id, err)
		}
	}
}
