// Bulk TCP in ns-3, on a network and paths that speed.py writes to standard input:
//
//   MTU SECONDS SOCKET_BUFFER NODES LINKS FLOWS
//   A B BITS_A_SECOND DELAY_NS QUEUE_PACKETS     for each link; nodes with one link are hosts
//   LENGTH NODE...  LENGTH NODE...               for each flow: the path of its data, then of its ACKs
//
// Prints the payload bytes delivered, and the wall seconds that the simulation took without its set-up.

#include <chrono>
#include <iostream>
#include <map>
#include <vector>

#include "ns3/applications-module.h"
#include "ns3/core-module.h"
#include "ns3/internet-module.h"
#include "ns3/point-to-point-module.h"
#include "ns3/traffic-control-module.h"

using namespace ns3;

struct End {
    uint32_t interface;
    Ipv4Address address;
};

static NodeContainer nodes;
static std::map<std::pair<int, int>, End> ends;

// Reads a path, routes its last node's address along it, and returns its two ends.
static std::pair<int, int> Route(Ipv4Address* target) {
    size_t length;
    std::cin >> length;
    std::vector<int> path(length);
    for (int& node : path) std::cin >> node;
    *target = ends[{path[length - 1], path[length - 2]}].address;
    for (size_t hop = 0; hop + 1 < length; hop++) {
        int here = path[hop], next = path[hop + 1];
        Ipv4StaticRoutingHelper()
            .GetStaticRouting(nodes.Get(here)->GetObject<Ipv4>())
            ->AddHostRouteTo(*target, ends[{next, here}].address, ends[{here, next}].interface);
    }
    return {path.front(), path.back()};
}

int main() {
    uint32_t mtu, buffer, nodeCount, linkCount, flowCount;
    double seconds;
    std::cin >> mtu >> seconds >> buffer >> nodeCount >> linkCount >> flowCount;
    Config::SetDefault("ns3::TcpL4Protocol::SocketType", TypeIdValue(TcpCubic::GetTypeId()));
    Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(mtu - 52));
    Config::SetDefault("ns3::TcpSocket::SndBufSize", UintegerValue(buffer));
    Config::SetDefault("ns3::TcpSocket::RcvBufSize", UintegerValue(buffer));
    Config::SetDefault("ns3::TcpSocketBase::MinRto", TimeValue(MilliSeconds(10)));

    // Only what the scenario needs, so that ns-3 does no work that Trainbed is spared.
    nodes.Create(nodeCount);
    InternetStackHelper stack;
    stack.SetIpv6StackInstall(false);
    stack.SetRoutingHelper(Ipv4StaticRoutingHelper());
    stack.Install(nodes);
    Ipv4AddressHelper addresses("10.0.0.0", "255.255.255.252");
    for (uint32_t index = 0; index < linkCount; index++) {
        int a, b;
        uint64_t rate, delay;
        uint32_t packets;
        std::cin >> a >> b >> rate >> delay >> packets;
        PointToPointHelper link;
        link.SetDeviceAttribute("DataRate", DataRateValue(DataRate(rate)));
        link.SetDeviceAttribute("Mtu", UintegerValue(mtu));
        link.SetChannelAttribute("Delay", TimeValue(NanoSeconds(delay)));
        link.SetQueue("ns3::DropTailQueue", "MaxSize", QueueSizeValue(QueueSize(PACKETS, packets)));
        link.DisableFlowControl();
        Ipv4InterfaceContainer pair = addresses.Assign(link.Install(nodes.Get(a), nodes.Get(b)));
        addresses.NewNetwork();
        ends[{a, b}] = {pair.Get(0).second, pair.GetAddress(0)};
        ends[{b, a}] = {pair.Get(1).second, pair.GetAddress(1)};
    }

    ApplicationContainer sinks;
    for (uint32_t flow = 0; flow < flowCount; flow++) {
        Ipv4Address target, source;
        auto [sender, receiver] = Route(&target);
        Route(&source);
        BulkSendHelper bulk("ns3::TcpSocketFactory", InetSocketAddress(target, 5000));
        bulk.SetAttribute("SendSize", UintegerValue(mtu - 52));
        bulk.Install(nodes.Get(sender));
        PacketSinkHelper sink("ns3::TcpSocketFactory", InetSocketAddress(Ipv4Address::GetAny(), 5000));
        sinks.Add(sink.Install(nodes.Get(receiver)));
    }

    Simulator::Stop(Seconds(seconds));
    auto began = std::chrono::steady_clock::now();
    Simulator::Run();
    std::chrono::duration<double> wall = std::chrono::steady_clock::now() - began;
    uint64_t delivered = 0;
    for (uint32_t flow = 0; flow < flowCount; flow++) delivered += DynamicCast<PacketSink>(sinks.Get(flow))->GetTotalRx();
    std::cout << delivered << " " << wall.count() << std::endl;
}
