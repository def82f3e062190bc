# The Sidekiq app. `ruby jobs.rb KIND...` queues jobs.
require "sidekiq"
require_relative "ledger"

class Job
  include Sidekiq::Worker

  def perform(kind) = Ledger.job(kind)
end

Job.perform_bulk(ARGV.map { |kind| [kind] }) if $PROGRAM_NAME == __FILE__
