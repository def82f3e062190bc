# The Sidekiq app. `ruby jobs.rb SECONDS...` queues jobs.
require "sidekiq"
require_relative "ledger"

class Job
  include Sidekiq::Worker

  def perform(seconds) = Ledger.job(seconds)
end

Job.perform_bulk(ARGV.map { |seconds| [seconds.to_f] }) if $PROGRAM_NAME == __FILE__
