# The tests' global Vagrantfile. It adds `vagrant probe`, which validates and prints the configuration that each
# provider gets, and `vagrant fetch-box`, the first step of `vagrant up`.

require "json"

RbConfig::CONFIG["host_cpu"] = ENV.fetch("PROBE_CPU")

class Probe < Vagrant.plugin("2", :command)
  def execute
    providers = %i[virtualbox libvirt].to_h { |provider| [provider, describe(provider)] }
    puts JSON.generate(providers.merge(image: Trainbed::Settings.new(ENV).image_url))
    0
  end

  def describe(provider)
    # What `vagrant validate` does, which takes one provider at a time. For NFS it would want a server here.
    unless ENV["TRAINBED_LIBVIRT_SHARE"] == "nfs"
      @env.machine(:default, provider).action_raw(:config_validate, Vagrant::Action::Builtin::ConfigValidate)
    end
    vm = @env.vagrantfile.machine_config(:default, provider, @env.boxes, nil, false)[:config].vm
    {
      vm: values(vm).slice("box", "box_url", "box_download_checksum", "box_download_checksum_type"),
      provider: values(vm.get_provider_config(provider)),
      folders: vm.synced_folders.values.reject { |folder| folder[:disabled] },
      provisioners: vm.provisioners.map { |provisioner| values(provisioner.config) },
      announcements: Vagrant::Util::CheckpointClient.instance.enabled,
    }
  end

  def values(config)
    config.instance_variables_hash.reject { |name, _| name.start_with?("_") }
  end
end

class FetchBox < Vagrant.plugin("2", :command)
  def execute
    machine = @env.machine(:default, :libvirt)
    machine.action_raw(:fetch_box, Vagrant::Action::Builder.build(Vagrant::Action::Builtin::HandleBox))
    0
  end
end

Class.new(Vagrant.plugin("2")) do
  name "probe"
  command("probe") { Probe }
  command("fetch-box") { FetchBox }
end
