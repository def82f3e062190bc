# The Rack app. `GET /?SECONDS` takes that long; `GET /?job` is a job that the test ends.
require_relative "ledger"

run(lambda do |env|
  env["QUERY_STRING"] == "job" ? Ledger.job(0) : sleep(env["QUERY_STRING"].to_f)
  [200, { "Content-Length" => "4" }, ["done"]]
end)
