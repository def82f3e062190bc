# The Rack app. `GET /?SECONDS` takes that long; `GET /?KIND` is a job in the ledger.
require_relative "ledger"

run(lambda do |env|
  query = env["QUERY_STRING"]
  query.match?(/\A\d+\z/) ? sleep(query.to_i) : Ledger.job(query)
  [200, { "Content-Length" => "4" }, ["done"]]
end)
