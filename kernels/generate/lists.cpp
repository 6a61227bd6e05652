// The lists behind the generators of text. A changed list would change
// users' tables. Entries are ASCII, which every server encoding holds.
#include <array>
#include <vector>

#include "kernels/generate/text.h"

namespace quarry::generate {
namespace {

// There are 256, so that a random byte picks one.
constexpr std::string_view kWords =
    "able,about,above,across,action,active,advice,after,again,agree,air,almost,amber,answer,"
    "apple,arrive,autumn,balance,basket,battery,before,begin,behind,better,between,blue,board,"
    "border,bottle,branch,bread,bridge,bright,bring,brown,budget,build,button,cable,calm,camera,"
    "candle,canvas,careful,castle,center,chair,change,chapter,cheap,check,circle,city,clean,"
    "clear,climb,clock,close,cloud,coast,coffee,cold,color,common,copper,corner,cotton,count,"
    "cover,credit,cross,current,daily,dance,deep,deliver,desert,design,detail,direct,double,"
    "dream,drive,early,earth,easy,edge,effort,energy,engine,enough,equal,evening,exact,extra,"
    "fabric,family,farm,fast,field,figure,final,finish,flat,floor,flower,forest,forward,fresh,"
    "friend,front,fruit,future,garden,gather,gentle,glass,golden,grain,green,ground,group,grow,"
    "habit,handle,happy,harbor,heavy,hidden,history,hollow,house,idea,inside,invite,iron,island,"
    "jacket,join,journey,keep,kind,kitchen,ladder,lake,later,layer,learn,leather,lemon,letter,"
    "level,light,limit,listen,little,local,lucky,machine,market,meadow,measure,metal,middle,"
    "minute,mirror,modern,moment,morning,motion,mountain,music,narrow,nature,near,never,night,"
    "north,notice,number,ocean,offer,often,open,orange,order,outside,package,parcel,pattern,"
    "pencil,people,pepper,picture,plain,present,price,proper,public,purple,question,quick,rain,"
    "rapid,reason,record,repair,report,return,ribbon,river,road,round,safe,sample,season,second,"
    "service,shadow,sharp,shelf,short,signal,silver,simple,single,slow,small,smooth,soft,solid,"
    "spring,square,station,steady,stone,story,street,summer,supply,table,thick,ticket,timber,"
    "today,under,useful,valley,village,warm,water,weather,winter,wooden,yellow,young,";

constexpr std::string_view kFirstNames =
    "Aaliyah,Aaron,Abdul,Ada,Adam,Adrian,Ahmed,Aiko,Aisha,Alan,Alejandro,Alice,Amara,Amelia,Amir,"
    "Ana,Andre,Andrea,Anil,Anna,Antonio,Arjun,Astrid,Ava,Beatriz,Ben,Bianca,Boris,Camila,Carlos,"
    "Carmen,Charles,Chen,Chloe,Clara,Daniel,David,Deepa,Diego,Dmitri,Elena,Eli,Elif,Emily,Emma,"
    "Eric,Esther,Ethan,Eva,Farah,Fatima,Felix,Fiona,Francesca,Gabriel,George,Grace,Hana,Hannah,"
    "Haruto,Hassan,Helen,Henry,Hugo,Ibrahim,Imani,Ines,Ingrid,Isaac,Isabel,Ivan,Jack,James,Jana,"
    "Javier,Jin,Johan,John,Jonas,Jorge,Joseph,Julia,Kai,Karim,Kate,Kenji,Kofi,Lars,Laura,Layla,"
    "Leo,Liam,Lina,Lucas,Lucia,Luis,Marco,Maria,Marta,Mateo,Maya,Mei,Michael,Mina,Mohammed,Nadia,"
    "Naomi,Nia,Nikolai,Nina,Noah,Nora,Olga,Oliver,Olivia,Omar,Oscar,Pablo,Paul,Pedro,Peter,Priya,"
    "Rafael,Rahul,Ravi,Rosa,Ruth,Samuel,Sara,Sofia,Stefan,Tariq,Thomas,Uma,Valentina,Victor,Wei,"
    "William,Yara,Yuki,Yusuf,Zainab,Zoe,";

constexpr std::string_view kLastNames =
    "Abe,Adams,Adeyemi,Ahmed,Ali,Allen,Almeida,Andersen,Anderson,Bailey,Baker,Banerjee,Becker,"
    "Bell,Berg,Bianchi,Brown,Campbell,Carter,Castro,Chavez,Chen,Choi,Clark,Cohen,Collins,Cook,"
    "Costa,Cruz,Das,Davis,Demir,Diallo,Diaz,Dubois,Edwards,Eriksson,Evans,Fernandez,Ferrari,"
    "Fischer,Flores,Garcia,Gomez,Gonzalez,Green,Gupta,Haddad,Hall,Hansen,Harris,Hassan,Hernandez,"
    "Hill,Hoffmann,Horvat,Huang,Hughes,Ibrahim,Ito,Ivanov,Jackson,Jansen,Jensen,Johnson,Jones,"
    "Kang,Kaya,Kelly,Khan,Kim,King,Kowalski,Kumar,Larsen,Laurent,Lee,Lewis,Li,Lim,Liu,Lopez,"
    "Martin,Martinez,Mehta,Mendoza,Mensah,Meyer,Miller,Moore,Moreau,Morgan,Morris,Murphy,Mwangi,"
    "Nakamura,Nelson,Nguyen,Nielsen,Novak,Okafor,Oliveira,Ortiz,Park,Patel,Pereira,Perez,Petrov,"
    "Popescu,Rahman,Ramirez,Reddy,Reyes,Rivera,Roberts,Robinson,Rodriguez,Romano,Rossi,Ruiz,"
    "Sanchez,Santos,Sato,Schmidt,Schneider,Scott,Shah,Sharma,Silva,Singh,Smith,Suzuki,Tanaka,"
    "Taylor,Thomas,Thompson,Torres,Tran,Turner,Virtanen,Wagner,Walker,Wang,Watanabe,Weber,White,"
    "Williams,Wilson,Wong,Wright,Wu,Yamamoto,Yang,Yilmaz,Young,Zhang,";

constexpr std::string_view kCities =
    "Accra,Addis Ababa,Adelaide,Algiers,Amman,Amsterdam,Ankara,Athens,Atlanta,Auckland,Austin,"
    "Bangkok,Barcelona,Beijing,Belgrade,Bengaluru,Berlin,Bogota,Boston,Bratislava,Brisbane,"
    "Brussels,Bucharest,Budapest,Buenos Aires,Busan,Cairo,Calgary,Cape Town,Casablanca,Chengdu,"
    "Chennai,Chicago,Colombo,Copenhagen,Dakar,Dallas,Delhi,Denver,Dhaka,Doha,Dubai,Dublin,Durban,"
    "Edinburgh,Florence,Frankfurt,Geneva,Glasgow,Guadalajara,Hamburg,Hanoi,Havana,Helsinki,"
    "Houston,Istanbul,Jakarta,Johannesburg,Kampala,Karachi,Kathmandu,Kigali,Kolkata,Krakow,"
    "Kuala Lumpur,Kyiv,Kyoto,Lagos,Lahore,Lima,Lisbon,Ljubljana,London,Los Angeles,Lyon,Madrid,"
    "Manchester,Manila,Marseille,Melbourne,Mexico City,Miami,Milan,Montevideo,Montreal,Mumbai,"
    "Munich,Nairobi,Naples,New York,Osaka,Oslo,Ottawa,Paris,Perth,Phoenix,Portland,Porto,Prague,"
    "Quito,Reykjavik,Riga,Rio de Janeiro,Riyadh,Rome,Rotterdam,San Diego,Santiago,Sao Paulo,"
    "Sapporo,Seattle,Seoul,Seville,Shanghai,Singapore,Sofia,Stockholm,Sydney,Taipei,Tallinn,"
    "Tokyo,Toronto,Tunis,Valencia,Vancouver,Vienna,Vilnius,Warsaw,Wellington,Zagreb,Zurich,";

constexpr std::string_view kTrades =
    "Analytics,Bakery,Builders,Capital,Ceramics,Consulting,Design,Dynamics,Electric,Energy,"
    "Engineering,Farms,Foods,Freight,Furniture,Health,Holdings,Imports,Industries,Instruments,"
    "Insurance,Labs,Logistics,Marine,Media,Metals,Motors,Networks,Optics,Packaging,Partners,"
    "Press,Robotics,Software,Studios,Supply,Systems,Textiles,Trading,Travel,";

constexpr std::string_view kLegalForms = "Inc.,Ltd.,LLC,Co.,Group,Corp.,GmbH,PLC,";

// The stems of sentence(), the commonest first. All that are inflected are regular.
constexpr std::string_view kParticles =
    "the,of,and,to,a,in,is,that,for,it,was,on,with,as,be,at,by,this,from,or,have,an,they,which,"
    "you,are,not,but,had,we,all,were,their,one,there,can,has,been,more,if,will,when,who,would,so,"
    "what,out,up,some,them,into,only,other,its,than,two,may,then,these,our,could,over,also,after,"
    "any,new,very,most,made,such,even,many,must,before,through,back,where,much,your,well,down,"
    "should,because,each,just,those,how,too,good,still,own,see,long,get,here,between,both,under,"
    "never,same,another,know,while,last,might,great,old,off,come,since,against,go,came,right,"
    "take,three,few,without,again,around,however,during,until,always,something,though,less,put,"
    "almost,enough,far,took,yet,nothing,why,find,later,next,give,";

constexpr std::string_view kVerbs =
    "use,work,call,need,want,look,ask,seem,help,turn,start,show,play,move,live,happen,provide,"
    "include,continue,change,follow,create,allow,add,open,walk,offer,remember,love,consider,"
    "appear,wait,serve,expect,stay,reach,remain,suggest,raise,pass,require,report,decide,pull,"
    "return,explain,hope,develop,carry,receive,support,produce,cover,describe,remove,accept,"
    "achieve,act,adapt,address,adjust,admire,adopt,advise,afford,aim,alter,amend,announce,answer,"
    "apply,approach,approve,argue,arrange,arrive,assemble,assess,assign,assist,assume,attach,"
    "attempt,attend,attract,avoid,award,bake,balance,behave,believe,belong,blame,blend,block,"
    "boil,borrow,bounce,brush,burn,calculate,capture,care,cause,celebrate,challenge,charge,chase,"
    "check,cheer,claim,clarify,classify,clean,climb,close,collect,combine,comfort,comment,"
    "compare,compete,compile,complain,complete,compose,compute,concern,conclude,conduct,confirm,"
    "connect,consult,consume,contain,convert,convince,cook,copy,correct,count,crash,cross,crush,"
    "cure,damage,dance,debate,declare,decline,decorate,defend,define,delay,delete,deliver,demand,"
    "deny,depart,depend,deploy,deserve,design,destroy,detect,determine,differ,discover,discuss,"
    "display,divide,donate,doubt,download,draft,dress,drift,earn,edit,educate,elect,employ,"
    "enable,encourage,engage,enjoy,ensure,enter,escape,establish,estimate,evaluate,examine,"
    "exceed,exchange,exclude,excuse,exercise,exist,expand,expire,explore,export,expose,express,"
    "extend,fail,fetch,fill,filter,finish,fix,float,flow,fold,force,form,gain,gather,generate,"
    "glance,govern,grant,greet,guard,guess,guide,handle,heat,hire,hunt,hurry,identify,ignore,"
    "imagine,import,impress,improve,increase,indicate,inform,inherit,insert,insist,inspect,"
    "inspire,install,intend,introduce,invent,invest,invite,involve,issue,join,judge,jump,justify,"
    "kick,knock,land,laugh,launch,learn,lift,like,limit,link,list,listen,load,locate,lock,"
    "maintain,manage,mark,match,measure,melt,mention,merge,migrate,miss,mix,modify,monitor,"
    "multiply,name,negotiate,note,notice,notify,observe,obtain,occupy,operate,order,organize,"
    "pack,paint,park,pause,perform,persuade,pick,place,plant,please,point,polish,post,pour,"
    "praise,predict,prepare,present,preserve,press,prevent,print,process,promise,promote,propose,"
    "protect,prove,publish,purchase,push,qualify,question,quote,react,recall,recommend,record,"
    "recover,reduce,reflect,refresh,refuse,register,reject,relate,relax,release,rely,remind,"
    "renew,rent,repair,repeat,replace,reply,request,rescue,reserve,resist,resolve,respect,"
    "respond,rest,restore,retain,retire,reveal,review,reward,risk,roll,rush,sail,satisfy,save,"
    "schedule,score,search,secure,select,separate,settle,share,shift,shout,sign,simplify,smile,"
    "solve,sort,sound,specify,spell,stack,stare,state,store,stretch,study,suffer,supply,suppose,"
    "surprise,surround,survive,suspect,switch,talk,taste,test,thank,touch,trace,track,trade,"
    "train,transform,translate,treat,trust,try,type,unlock,update,upgrade,upload,urge,validate,"
    "value,vary,verify,visit,vote,wander,warn,wash,waste,watch,weigh,welcome,whisper,wish,wonder,"
    "worry,yield,";

constexpr std::string_view kNouns =
    "time,year,way,day,thing,world,hand,part,week,case,company,system,program,government,number,"
    "night,home,room,mother,area,story,fact,month,lot,book,eye,job,word,business,side,kind,head,"
    "house,service,friend,father,hour,game,line,end,member,law,car,city,community,president,team,"
    "minute,idea,body,parent,face,level,office,door,art,party,result,morning,reason,girl,moment,"
    "teacher,boy,age,policy,market,sense,nation,college,interest,experience,effect,class,field,"
    "role,effort,rate,heart,leader,light,voice,mind,price,decision,son,view,relationship,town,"
    "road,arm,difference,action,model,season,society,tax,director,position,player,paper,space,"
    "ground,event,official,matter,center,couple,site,project,activity,star,table,court,situation,"
    "cost,industry,figure,street,image,phone,picture,practice,piece,product,doctor,wall,patient,"
    "worker,movie,step,baby,computer,film,tree,source,window,culture,chance,brother,period,"
    "course,summer,letter,choice,rule,daughter,husband,floor,material,population,economy,"
    "hospital,church,bank,account,airport,album,ambition,anchor,angle,animal,ankle,apartment,"
    "apple,apron,arch,arena,army,arrow,article,artist,aspect,asset,athlete,attic,audience,author,"
    "autumn,avenue,badge,bag,balcony,ball,balloon,banana,band,banner,barn,barrel,barrier,basin,"
    "basket,battery,battle,bay,beach,beam,bean,bear,bed,bee,bell,belt,bench,berry,bicycle,bill,"
    "bird,biscuit,blanket,blossom,board,boat,bone,bonus,boot,border,bottle,boundary,bowl,box,"
    "brain,branch,brand,breeze,brick,bridge,brook,bubble,bucket,budget,bundle,bus,bush,button,"
    "cabin,cabinet,cable,cafe,cake,calendar,camera,camp,campaign,canal,candle,canyon,capital,"
    "captain,card,career,carpet,carrot,cart,castle,cat,category,cave,ceiling,cell,cellar,century,"
    "ceremony,chain,chair,champion,channel,chapter,chart,cherry,chicken,chimney,circle,circuit,"
    "citizen,client,cliff,climate,clinic,clock,cloud,club,coach,coast,coat,code,coin,collar,"
    "colleague,colony,color,column,committee,concept,concert,condition,contract,corner,corridor,"
    "cottage,council,counter,country,county,cousin,cow,crane,crew,crop,crowd,crown,cup,curtain,"
    "curve,cushion,customer,cycle,deadline,deck,degree,delivery,department,deposit,desert,desk,"
    "detail,device,diagram,diamond,diary,dinner,discount,dish,distance,district,document,dog,"
    "dollar,dolphin,domain,dragon,drawer,driver,drum,duck,duty,eagle,edge,editor,egg,elbow,"
    "element,elephant,engine,engineer,entrance,entry,envelope,episode,error,essay,estate,evening,"
    "example,expense,expert,fabric,factor,factory,family,farm,farmer,feather,feature,fence,ferry,"
    "festival,fiber,file,finger,fire,flag,flame,flavor,fleet,flight,flower,folder,forest,fork,"
    "fortune,fountain,fox,fraction,frame,fruit,function,gallery,garage,garden,gate,gift,glacier,"
    "glove,goal,goat,grain,grape,graph,guest,guitar,habit,hall,hammer,harbor,harvest,hat,helmet,"
    "highway,hill,hobby,holiday,hook,horizon,horse,hotel,index,island,item,jacket,jar,jewel,"
    "journal,journey,jungle,kettle,key,kingdom,kitchen,kitten,knee,label,ladder,lake,lamp,lane,"
    "language,lantern,lawn,lawyer,layer,lecture,legend,lemon,lesson,library,license,lion,lobby,"
    "machine,magazine,magnet,manager,map,marble,meadow,meal,medal,melody,memory,menu,merchant,"
    "message,metal,method,mile,mill,mirror,mission,module,monkey,motor,mountain,muscle,museum,"
    "napkin,needle,neighbor,nest,network,novel,nurse,oak,object,ocean,olive,onion,opinion,option,"
    "orange,orbit,orchard,oven,owl,owner,package,page,palace,panel,parcel,partner,passage,"
    "passenger,path,pattern,payment,peach,pearl,pebble,pencil,pepper,piano,pillow,pilot,pipe,"
    "planet,plate,platform,pocket,poem,pond,pool,portrait,poster,priority,prize,problem,profile,"
    "profit,property,puzzle,pyramid,quarter,rabbit,radio,railway,rainbow,receipt,recipe,region,"
    "resource,restaurant,ribbon,ridge,river,robot,rock,rocket,roof,root,rope,route,saddle,salad,"
    "salary,sample,sandwich,satellite,scale,scene,school,screen,secret,section,seed,sentence,"
    "server,session,shadow,shape,shell,shelter,shirt,shoe,shore,shoulder,signal,sister,skill,"
    "sleeve,slope,socket,soldier,solution,song,speaker,spider,spoon,square,stadium,stage,station,"
    "statue,stone,storm,strategy,stream,student,studio,subject,supplier,surface,symbol,tablet,"
    "target,task,temple,tenant,tent,terrace,theater,theme,theory,thread,ticket,tiger,timber,"
    "title,token,tool,topic,tower,tractor,trail,trumpet,tunnel,umbrella,uncle,uniform,unit,"
    "valley,vehicle,version,village,violin,visitor,volume,voyage,wagon,wallet,warehouse,wave,"
    "wheel,wing,winter,workshop,yard,zone,";

constexpr std::string_view kAdjectives =
    "real,clear,recent,certain,general,final,quick,usual,direct,exact,near,actual,slow,large,"
    "strong,common,natural,current,serious,deep,wide,quiet,sudden,soft,particular,immediate,"
    "obvious,absolute,abrupt,accurate,active,adequate,annual,anxious,apparent,awkward,bitter,"
    "bold,brave,brief,bright,brilliant,broad,calm,careful,casual,cautious,cheap,cheerful,clever,"
    "cold,confident,consistent,constant,convenient,cool,critical,curious,decent,definite,"
    "delicate,dense,distinct,eager,earnest,effective,efficient,elegant,enormous,entire,equal,"
    "essential,eventual,evident,extreme,faint,fair,faithful,famous,fierce,firm,fluent,formal,"
    "fortunate,frank,frequent,fresh,generous,genuine,glad,global,graceful,gradual,grateful,harsh,"
    "honest,hopeful,ideal,initial,intense,keen,legal,literal,local,logical,loose,loud,loyal,"
    "manual,mental,mild,modest,mutual,narrow,neat,nervous,nice,normal,odd,original,partial,"
    "peaceful,perfect,permanent,personal,physical,plain,pleasant,polite,poor,positive,powerful,"
    "practical,precise,previous,private,prompt,proper,proud,pure,rapid,rare,regular,relative,"
    "reluctant,remote,rich,rigid,rough,routine,rude,safe,severe,sharp,silent,similar,sincere,"
    "smart,smooth,solemn,solid,special,steep,stern,stiff,strange,strict,successful,sweet,swift,"
    "tender,thick,thorough,tight,total,typical,unique,urgent,useful,vague,vast,vivid,warm,weak,"
    "wild,wise,";

std::vector<std::string_view> split(std::string_view text) {
    std::vector<std::string_view> parts;
    for (; !text.empty(); text.remove_prefix(parts.back().size() + 1)) {
        parts.push_back(text.substr(0, text.find(',')));
    }
    return parts;
}

}  // namespace

std::span<const std::string_view> entries(WordList list) {
    static const std::array lists{split(kWords),     split(kFirstNames), split(kLastNames),
                                  split(kCities),    split(kTrades),     split(kLegalForms),
                                  split(kParticles), split(kVerbs),      split(kNouns),
                                  split(kAdjectives)};
    return lists.at(static_cast<std::size_t>(list));
}

}  // namespace quarry::generate
