# Loaded ahead of `vagrant`, so that its start, which is most of a command's time, is paid for once.
#
# Each line of the input asks for a command, which runs in a fork. The answer is a line with its exit status.

GC.disable # collecting is a third of a command's time

require "json"
require "vagrant"

# Nothing is logged, yet making a logger for each object would take half of a probe's time.
silent = Log4r::Logger.new("tests")
Log4r::Logger.define_singleton_method(:new) { |*| silent }

# What every command would load by itself.
plugins = Vagrant.plugin("2").manager
[plugins.config, plugins.hosts, plugins.synced_folders].each(&:to_hash)
require "fog/libvirt" if Gem.find_files("fog/libvirt").any?

loop do
  request = JSON.parse($stdin.gets || exit!(0))
  unless (child = fork)
    $stdin.reopen(File::NULL)
    $stdout.reopen(request["stdout"], "w")
    $stderr.reopen(request["stderr"], "w")
    ENV.replace(request["environment"])
    ARGV.replace(request["arguments"])
    break # on to `vagrant` itself
  end
  puts Process.wait2(child).last.exitstatus || -1
  $stdout.flush
end
